// Conversions between real ranges and encodings, which are scales and zero points.
#pragma once

#include <optional>

#include "kiln/base/tensor.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// span / steps, or `for_zeros` if that is vanishingly small. It is always a positive, normal float.
float ScaleFor(double span, double steps, float for_zeros = 1);

/// The asymmetric encoding of `range`, widened to include 0, in the 8-bit `dtype`. Real 0 is exact, as padding needs.
Quantization EncodeRange(Range range, DType dtype);

/// The real range that the encoding covers in the 8-bit `dtype`.
Range RangeOf(const Quantization& encoding, DType dtype);

/// If the type is bytes with one scale, the encoding that holds the same real numbers in the 8-bit `dtype`.
std::optional<Quantization> AsByteEncoding(const TensorType& type, DType dtype);

}  // namespace kiln

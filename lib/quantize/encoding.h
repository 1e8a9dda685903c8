// Between ranges, and scales and zero points.
#pragma once

#include <optional>

#include "kiln/base/tensor.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// The scale that spreads `span` over so many steps. It is always a positive, normal float.
float ScaleFor(double span, double steps, float for_zeros = 1);

/// Spreads `range`, widened to include 0, over every value of the 8-bit `dtype`. Real 0 is exact, as padding needs.
Quantization EncodeRange(Range range, DType dtype);

/// What the values of the 8-bit `dtype` stand for.
Range RangeOf(const Quantization& encoding, DType dtype);

/// If the type is bytes with one scale, the encoding that holds the same real numbers in the 8-bit `dtype`.
std::optional<Quantization> AsByteEncoding(const TensorType& type, DType dtype);

}  // namespace kiln

// From ranges and weights to scales and zero points.
#pragma once

#include "kiln/base/tensor.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// Spreads `range`, widened to include 0, over every value of the 8-bit `dtype`. Real 0 is exact, as padding needs.
Quantization EncodeRange(Range range, DType dtype);

/// Float weights as int8 in -127..127, with a scale for each index of axis 0. A filter of zeros gets a scale of 1.
StatusOr<Tensor> QuantizeWeights(const Tensor& weights);

}  // namespace kiln

// The limits of the KPU's converters that the patterns and lowering also need. The rest are in placement.cc.
#pragma once

#include "targets/k210/k210.h"

namespace kiln::k210::lowering {

/// Whether one layer can read all of a filter's taps, as 3x3 windows on shifted copies of the input.
bool FitsOneLayer(NodeRef<Conv2D> conv);
/// Whether the KPU takes the convolution, once quantised.
bool SuitsKpu(NodeRef<Conv2D> conv);

/// The weight of a square in the quarter-square product (arithmetic.cc). Squares are stored divided by 256, and the
/// product is a quarter of their difference.
inline constexpr int64_t kProductsPerSquare = 64;

}  // namespace kiln::k210::lowering

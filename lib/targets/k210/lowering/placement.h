// Which nodes the KPU takes, as far as the other parts of lowering need to know. The limits are in placement.cc.
#pragma once

#include "targets/k210/k210.h"

namespace kiln::k210::lowering {

/// Whether every filter's taps can be brought within one layer's reach.
bool FitsOneLayer(NodeRef<Conv2D> conv);
/// Whether the KPU takes the convolution, once quantised.
bool SuitsKpu(NodeRef<Conv2D> conv);

/// A product of two maps is a sum of squares, each level of which stands for so many products of levels.
inline constexpr int64_t kProductsPerSquare = 64;

}  // namespace kiln::k210::lowering

#pragma once

#include "kiln/ir/target.h"

namespace kiln {

/// Where a device would normalise an image in float and round it again for a quantised convolution, this lets the
/// convolution read the pixels themselves, which is exact and saves a pass. Nodes must have devices, and new ones may
/// lack them. It keeps a reference to `machine`.
Pass ReadPixelsDirectly(const Machine& machine, NodePredicate will_quantize);

}  // namespace kiln

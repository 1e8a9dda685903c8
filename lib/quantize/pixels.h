#pragma once

#include "kiln/ir/target.h"

namespace kiln {

/// Folds an image's normalisation into the quantised convolution that reads it. That is exact and saves a pass, where a
/// device would otherwise normalise in float and quantise again. Nodes must have devices, and new ones may lack them.
/// It keeps a reference to `machine`.
Pass ReadPixelsDirectly(const Machine& machine, NodePredicate will_quantize);

}  // namespace kiln

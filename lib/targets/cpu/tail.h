// The elementwise nodes that a convolution or dense layer can run on its sums before it stores them.
#pragma once

#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// Whether the node ends a chain that starts at a convolution or dense layer and has, in this order and each at most
/// once: a clamp, an activation function, a multiply by a constant for each channel, and an add of one.
bool ExtendsLayer(const Node& node);

std::vector<Pattern> TailPatterns();

}  // namespace kiln::cpu

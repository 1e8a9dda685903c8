// Folding a per-channel affine map into a layer's weights and bias.
#pragma once

#include <vector>

#include "kiln/ir/graph.h"
#include "quantize/weights.h"

namespace kiln {

/// One number for each channel: the stored value is factor * (real - centre).
struct ChannelMap {
  std::vector<float> factors, centres;

  static ChannelMap Identity(size_t channels) { return {std::vector(channels, 1.0F), std::vector(channels, 0.0F)}; }
};

/// The weights and bias with which `layer` reads values that are mapped by `in`, and gives values that are mapped by
/// `out`. Its weights must be scalable and not empty. Padding and the clamp are left to the caller.
LayerWeights FoldChannelMaps(const Node& layer, const ChannelMap& in, const ChannelMap& out);

}  // namespace kiln

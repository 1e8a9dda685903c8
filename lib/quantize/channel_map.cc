#include "quantize/channel_map.h"

namespace kiln {

// With x = stored / factor + centre, Σ w x + b = Σ (w / factor) stored + (b + Σ w centre).
LayerWeights FoldChannelMaps(const Node& layer, const ChannelMap& in, const ChannelMap& out) {
  const Tensor& weights = *layer.input(1)->constant();
  const Tensor bias = Dequantize(*layer.input(2)->constant());
  const AxisSplit split = SplitAtAxis(weights.shape(), 1);
  const int64_t group_filters = split.outer * split.size / std::ssize(in.factors);
  LayerWeights folded{Tensor(weights.type()), Tensor(bias.type())};
  const std::span<const float> old_weights = weights.values<float>();
  const std::span<float> new_weights = folded.weights.mutable_values<float>();
  for (int64_t filter = 0, i = 0; filter < split.outer; ++filter) {
    double sum = double{bias.values<float>()[filter]} - out.centres[filter];
    const int64_t first = filter / group_filters * split.size;
    for (int64_t channel = first; channel < first + split.size; ++channel) {
      for (const int64_t end = i + split.inner; i < end; ++i) {
        new_weights[i] = old_weights[i] * (out.factors[filter] / in.factors[channel]);
        sum += double{old_weights[i]} * in.centres[channel];
      }
    }
    folded.bias.mutable_values<float>()[filter] = static_cast<float>(sum * out.factors[filter]);
  }
  return folded;
}

}  // namespace kiln

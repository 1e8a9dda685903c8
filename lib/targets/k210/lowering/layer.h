// One KPU layer, from the real-valued filters that it stands for to its registers and tables.
#pragma once

#include <memory>
#include <vector>

#include "targets/k210/lowering/curve.h"

namespace kiln::k210::lowering {

/// A weight, and the byte that it multiplies: in which input channel, and how far from the window's origin.
struct Tap {
  int32_t channel;
  /// Rows, then columns.
  std::array<int16_t, 2> offset = {};
  int32_t weight = 1;

  static Tap At(int64_t channel, int64_t y = 0, int64_t x = 0, int64_t weight = 1) {
    return {Narrow(channel), {static_cast<int16_t>(y), static_cast<int16_t>(x)}, Narrow(weight)};
  }
};

/// One output channel, before its activation function: gain * Σ weight * (byte - zero) + bias. The gain is positive.
struct Filter {
  std::vector<Tap> taps;
  double gain = 1;
  double bias = 0;
  /// Filters of different groups are in different layers, which lie in the order of these numbers.
  size_t group = 0;

  /// A bound on the size of the first term.
  double Swing() const;
};

struct LayerPlan {
  /// The shapes, kernel, pool and width of weights. `pad_value` is also the filters' zero.
  KpuConfig config;
  /// With taps within one pixel of the centre. All the weights lie within the span of one weight's range.
  std::vector<Filter> filters;
  std::shared_ptr<const Curve> curve;
};

/// How many output channels the weight buffer takes at a time.
int64_t ChannelsPerLoad(const KpuConfig& config);
/// The most output channels that one layer with this input and kernel can have.
int64_t MostOutputChannels(const KpuConfig& config);

/// Everything but the addresses. It proves that no sum outgrows the hardware's 36 bits.
StatusOr<KpuLayer> BuildLayer(const LayerPlan& plan);

}  // namespace kiln::k210::lowering

// One KPU layer, from the real-valued filters that it stands for to its registers and tables.
#pragma once

#include <memory>
#include <vector>

#include "targets/k210/lowering/curve.h"

namespace kiln::k210::lowering {

/// A weight, and the input that it multiplies: a channel, and an offset from the window's origin.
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
  /// Filters of one group share an activation table. Each group is a layer, and their results lie in this order.
  size_t group = 0;

  /// A bound on |gain * Σ weight * (byte - zero)|, for any input.
  double Swing() const;
};

struct LayerPlan {
  /// The shapes, kernel, pool and width of weights. `pad_value` is also the filters' zero.
  KpuConfig config;
  /// Their taps are within one pixel of the centre. All their weights fit unsigned storage with one zero point.
  std::vector<Filter> filters;
  std::shared_ptr<const Curve> curve;
};

/// How many output channels the weight buffer takes at a time.
int64_t ChannelsPerLoad(const KpuConfig& config);
/// The most output channels that one layer with this input and kernel can have.
int64_t MostOutputChannels(const KpuConfig& config);

/// The registers, but for the addresses, and the tables. It proves that no accumulator outgrows the hardware's 36 bits.
StatusOr<KpuLayer> BuildLayer(const LayerPlan& plan);

}  // namespace kiln::k210::lowering

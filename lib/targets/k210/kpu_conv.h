#pragma once

#include <optional>

#include "targets/k210/k210.h"

namespace kiln::k210 {

/// One KPU layer: a convolution that keeps the map's size, a clamp, and optionally the pool that keeps pixels (2y, 2x).
/// The operands are those of Conv2D, with int8 weights.
struct KpuConv {
  static constexpr OpInfo kInfo = {.name = "k210.conv2d", .inputs = 3, .has_weights = true};
  int64_t kernel = 1;  // 1 or 3.
  bool depthwise = false;
  bool subsample = false;
  Range clamp;
  /// The source model's share of the work: 0 for a layer that only moves or rescales.
  int64_t macs = 0;
  static constexpr auto Fields() {
    return std::tuple{Field{"kernel", &KpuConv::kernel}, Field{"depthwise", &KpuConv::depthwise},
                      Field{"subsample", &KpuConv::subsample}, Field{"clamp", &KpuConv::clamp},
                      Field{"macs", &KpuConv::macs}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types, const TensorType&) const { return macs; }

  /// The registers that follow from the shapes. Absent if the weights need more loads than the hardware can count.
  std::optional<KpuConfig> Configure(const MapShape& input, int64_t output_channels) const;
};

/// The registers and tables of a layer, all but the addresses of its maps.
StatusOr<KpuLayer> BuildKpuLayer(NodeRef<KpuConv> conv);

}  // namespace kiln::k210

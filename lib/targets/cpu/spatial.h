// The CPU keeps maps as NHWC, so that a vector holds neighbouring channels. These are the spatial ops in that order;
// each means its NCHW original between two transposes.
#pragma once

#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// Operands: an NHWC input, weights and bias as for Conv2D, and optionally a residual that is added before the clamp.
struct ConvNhwc {
  static constexpr OpInfo kInfo = {.name = "cpu.conv2d", .inputs = OpInfo::kOneOrMore, .has_weights = true};
  Conv2D conv;
  static constexpr auto Fields() { return std::tuple{Field{"conv", &ConvNhwc::conv}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types inputs, const TensorType& result) const { return conv.Macs(inputs, result); }
};

struct PoolNhwc {
  static constexpr OpInfo kInfo = {.name = "cpu.pool2d"};
  Pool2D pool;
  static constexpr auto Fields() { return std::tuple{Field{"pool", &PoolNhwc::pool}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

inline StatusOr<Value*> ToNhwc(Rewriter& rewriter, Value* map) { return rewriter.Add(Transpose{NchwToNhwc()}, {map}); }
inline StatusOr<Value*> ToNchw(Rewriter& rewriter, const StatusOr<Value*>& map) {
  return rewriter.Add(Transpose{NhwcToNchw()}, {map});
}

/// The shapes are NHWC.
kernels::WindowParams ToWindowParams(const Window& window, const Shape& input, const Shape& output);

}  // namespace kiln::cpu

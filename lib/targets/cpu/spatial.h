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

/// The node as `nhwc_op`, between transposes of its first operand and of its result.
StatusOr<Value*> InNhwc(const Node& node, Op nhwc_op, Rewriter& rewriter);

/// The shapes are NHWC.
kernels::WindowParams ToWindowParams(const Window& window, const Shape& input, const Shape& output);

}  // namespace kiln::cpu

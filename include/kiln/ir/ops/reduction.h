// Ops that combine elements along whole axes.
#pragma once

#include "kiln/ir/op.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// clamp(bias + input x transpose(weights)). Operands: input [M, K], weights [O, K] and bias [O].
struct Dense {
  static constexpr OpInfo kInfo = {.name = "dense", .inputs = 3, .has_weights = true};
  Range clamp;
  static constexpr auto Fields() { return std::tuple{Field{"clamp", &Dense::clamp}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types inputs, const TensorType& result) const { return result.element_count() * inputs[0].shape[1]; }
};

/// Combines the elements along `axes`, which are ascending and stay in the result with size 1. The maximum passes over
/// NaN.
struct Reduce {
  static constexpr OpInfo kInfo = {.name = "reduce"};
  enum class Kind : uint8_t { kSum, kMean, kMax };
  Kind kind;
  std::vector<int64_t> axes;
  static constexpr auto Fields() { return std::tuple{Field{"kind", &Reduce::kind}, Field{"axes", &Reduce::axes}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Reduce Permuted(const Permutation& permutation) const;
};
std::string_view Name(Reduce::Kind kind);

/// exp(x) / sum(exp(x)) along one axis.
struct Softmax {
  static constexpr OpInfo kInfo = {.name = "softmax"};
  int64_t axis;
  static constexpr auto Fields() { return std::tuple{Field{"axis", &Softmax::axis}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Softmax Permuted(const Permutation& permutation) const { return {Inverse(permutation)[axis]}; }
};

}  // namespace kiln

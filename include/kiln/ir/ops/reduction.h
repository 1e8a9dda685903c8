// Ops that combine elements along whole axes.
#pragma once

#include "kiln/ir/op.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// clamp(bias + input x transpose(weights)). Operands: input [M, K], weights [O, K] and bias [O].
struct Dense {
  static constexpr OpInfo kInfo = {.name = "dense", .inputs = 3, .has_weights = true};
  Range clamp;
  /// The model allows dynamic quantisation of each input row to 8 bits, as TFLite's hybrid layers do. The reference
  /// evaluator does not round.
  bool may_round = false;
  static constexpr auto Fields() {
    return std::tuple{Field{"clamp", &Dense::clamp}, Field{"may_round", &Dense::may_round}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types inputs, const TensorType& result) const { return result.element_count() * inputs[0].shape[1]; }
};

/// [B, M, K] by [B, K, N], where either B may be 1. Integers wrap. For float32 with constant weights, use
/// Dense.
struct MatMul {
  static constexpr OpInfo kInfo = {.name = "matmul", .inputs = 2};

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types inputs, const TensorType& result) const { return result.element_count() * inputs[0].shape[2]; }
};

/// Combines the elements along `axes`, which are ascending and stay in the result with size 1. The maximum and minimum
/// ignore NaN. Integers wrap, and their mean is rounded towards zero. Bools have only a maximum ("any") and a minimum
/// ("all").
struct Reduce {
  static constexpr OpInfo kInfo = {.name = "reduce"};
  enum class Kind : uint8_t { kSum, kMean, kProduct, kMin, kMax };
  Kind kind;
  std::vector<int64_t> axes;
  static constexpr auto Fields() { return std::tuple{Field{"kind", &Reduce::kind}, Field{"axes", &Reduce::axes}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Reduce Permuted(const Permutation& permutation) const;
};
std::string_view Name(Reduce::Kind kind);
constexpr Reduce::Kind Last(Reduce::Kind) { return Reduce::Kind::kMax; }

/// exp(x) / sum(exp(x)) along one axis.
struct Softmax {
  static constexpr OpInfo kInfo = {.name = "softmax"};
  int64_t axis;
  static constexpr auto Fields() { return std::tuple{Field{"axis", &Softmax::axis}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Softmax Permuted(const Permutation& permutation) const { return {Inverse(permutation)[axis]}; }
};

/// (x - mean) / sqrt(variance + epsilon) along one axis. A learnt scale and shift are separate ops.
struct LayerNorm {
  static constexpr OpInfo kInfo = {.name = "layer_norm"};
  int64_t axis;
  float epsilon;
  static constexpr auto Fields() {
    return std::tuple{Field{"axis", &LayerNorm::axis}, Field{"epsilon", &LayerNorm::epsilon}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  LayerNorm Permuted(const Permutation& permutation) const { return {Inverse(permutation)[axis], epsilon}; }
};

/// The int64 positions along `axis` of the `count` largest elements, largest first, or of the smallest, smallest first.
/// Equal elements keep their order, and NaN counts as the largest. An arg-max has a count of 1.
struct TopIndices {
  static constexpr OpInfo kInfo = {.name = "top_indices"};
  int64_t axis;
  int64_t count = 1;
  bool largest = true;
  static constexpr auto Fields() {
    return std::tuple{Field{"axis", &TopIndices::axis}, Field{"count", &TopIndices::count},
                      Field{"largest", &TopIndices::largest}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  TopIndices Permuted(const Permutation& permutation) const { return {Inverse(permutation)[axis], count, largest}; }
};

/// Interpolation along one axis: result[i] is the sum of weights[j] * operand[indices[j]] over the `taps` values of j
/// from i * taps on. Every linear or cubic resize is one of these for each axis, so targets know nothing of coordinate
/// modes.
struct Resample {
  static constexpr OpInfo kInfo = {.name = "resample"};
  int64_t axis;
  int64_t taps;
  std::vector<int64_t> indices;
  std::vector<float> weights;
  static constexpr auto Fields() {
    return std::tuple{Field{"axis", &Resample::axis}, Field{"taps", &Resample::taps},
                      Field{"indices", &Resample::indices}, Field{"weights", &Resample::weights}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Resample Permuted(const Permutation& permutation) const {
    return {Inverse(permutation)[axis], taps, indices, weights};
  }
};

/// The discrete Fourier transform of each row: X[k] = the sum over n of x[n] exp(-2 pi i k n / N), for k below `bins`.
/// The operand is [rows, N, 1] for real numbers, or [rows, N, 2] for complex ones. The result is [rows, bins, 2].
struct Fft {
  static constexpr OpInfo kInfo = {.name = "fft"};
  static constexpr int64_t kMaxLength = 1 << 20;
  int64_t bins;
  static constexpr auto Fields() { return std::tuple{Field{"bins", &Fft::bins}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types inputs, const TensorType& result) const;
};

}  // namespace kiln

// Ops that rearrange elements of any type.
#pragma once

#include "kiln/ir/op.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

struct Reshape {
  static constexpr OpInfo kInfo = {.name = "reshape", .moves_data = true};
  Shape shape;
  static constexpr auto Fields() { return std::tuple{Field{"shape", &Reshape::shape}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const { result = inputs[0].ViewAs(result.type()); }
};

struct Transpose {
  static constexpr OpInfo kInfo = {.name = "transpose", .moves_data = true};
  Permutation permutation;
  static constexpr auto Fields() { return std::tuple{Field{"permutation", &Transpose::permutation}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const { result = Transposed(inputs[0], permutation); }
};

struct Concat {
  static constexpr OpInfo kInfo = {.name = "concat", .inputs = OpInfo::kOneOrMore, .moves_data = true};
  int64_t axis;
  static constexpr auto Fields() { return std::tuple{Field{"axis", &Concat::axis}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Concat Permuted(const Permutation& permutation) const { return {Inverse(permutation)[axis]}; }
};

/// Along each axis, takes shape[axis] elements from start[axis], step[axis] apart. A step may be negative.
struct Slice {
  static constexpr OpInfo kInfo = {.name = "slice", .moves_data = true};
  std::vector<int64_t> start;
  std::vector<int64_t> step;
  Shape shape;
  static constexpr auto Fields() {
    return std::tuple{Field{"start", &Slice::start}, Field{"step", &Slice::step}, Field{"shape", &Slice::shape}};
  }

  /// Takes everything: a starting point for narrowing single axes.
  static Slice Whole(const Shape& input) { return {Shape(input.size(), 0), Shape(input.size(), 1), input}; }
  static Slice Reversing(const Shape& input, int64_t axis);

  /// The distance in the operand between neighbours along each axis of the result.
  Shape SourceStrides(const Shape& input) const;

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Slice Permuted(const Permutation& p) const { return {Permute(start, p), Permute(step, p), Permute(shape, p)}; }
  bool operator==(const Slice&) const = default;
};

/// Surrounds the operand with `value`. No amount is negative; Slice crops.
struct Pad {
  static constexpr OpInfo kInfo = {.name = "pad", .moves_data = true};
  std::vector<int64_t> before;
  std::vector<int64_t> after;
  float value = 0;
  static constexpr auto Fields() {
    return std::tuple{Field{"before", &Pad::before}, Field{"after", &Pad::after}, Field{"value", &Pad::value}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Pad Permuted(const Permutation& p) const { return {Permute(before, p), Permute(after, p), value}; }
};

/// Repeats each axis of size 1 to the size in `shape`, which has the operand's rank.
struct Expand {
  static constexpr OpInfo kInfo = {.name = "expand", .moves_data = true};
  Shape shape;
  static constexpr auto Fields() { return std::tuple{Field{"shape", &Expand::shape}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Expand Permuted(const Permutation& permutation) const { return {Permute(shape, permutation)}; }
};

/// Along one axis, the elements at a fixed list of positions: a shuffle, a nearest-neighbour resize or a mirrored pad.
struct Take {
  static constexpr OpInfo kInfo = {.name = "take", .moves_data = true};
  int64_t axis;
  std::vector<int64_t> indices;
  static constexpr auto Fields() { return std::tuple{Field{"axis", &Take::axis}, Field{"indices", &Take::indices}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  Status Evaluate(Tensors inputs, Tensor& result) const;
  Take Permuted(const Permutation& permutation) const { return {Inverse(permutation)[axis], indices}; }
};

/// Replaces `axis` of operand 0 with the shape of the integer indices in operand 1. A negative index counts from the
/// end.
struct Gather {
  static constexpr OpInfo kInfo = {.name = "gather", .inputs = 2};
  int64_t axis;
  static constexpr auto Fields() { return std::tuple{Field{"axis", &Gather::axis}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  Status Evaluate(Tensors inputs, Tensor& result) const;
};

/// A copy of operand 0, [rows, width], in which row operand1[i] is updated by row i of operand 2, in order of i. The
/// indices are int64, and a negative one skips its update.
struct Scatter {
  static constexpr OpInfo kInfo = {.name = "scatter", .inputs = 3};
  /// Whether an update is combined with the row by `kind` (sum, product, minimum or maximum), rather than replacing it.
  bool combines = false;
  Binary::Kind kind = Binary::Kind::kAdd;
  static constexpr auto Fields() {
    return std::tuple{Field{"combines", &Scatter::combines}, Field{"kind", &Scatter::kind}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  Status Evaluate(Tensors inputs, Tensor& result) const;
};

}  // namespace kiln

// Ops that compute nothing: the graph's boundary, constants, and changes of storage.
#pragma once

#include <string>

#include "kiln/ir/op.h"

namespace kiln {

/// A value that the caller sets. Made by Graph::AddInput.
struct Input {
  static constexpr OpInfo kInfo = {.name = "input", .inputs = 0, .sees_stored_values = true};
  TensorType type;
  Layout layout = Layout::kNone;
  static constexpr auto Fields() { return std::tuple{Field{"type", &Input::type}, Field{"layout", &Input::layout}}; }

  StatusOr<TensorType> InferType(Types) const { return type; }
  Status Evaluate(Tensors, Tensor&) const { return InternalError("an input has no value until the caller sets it"); }
};

/// Marks a value that the caller reads. Being a node, it counts as a use and is rewired like any other. Made by
/// Graph::AddOutput.
struct Output {
  static constexpr OpInfo kInfo = {.name = "output", .sees_stored_values = true};
  Layout layout = Layout::kNone;
  /// These three are as in TensorInfo.
  bool kept = false;
  std::string count;
  int64_t counted_axis = 0;
  static constexpr auto Fields() {
    return std::tuple{Field{"layout", &Output::layout}, Field{"kept", &Output::kept}, Field{"count", &Output::count},
                      Field{"counted_axis", &Output::counted_axis}};
  }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const {
    if (!count.empty()) KILN_RETURN_IF_ERROR(ExpectAxis(inputs[0], counted_axis));
    return std::vector<TensorType>();
  }
  void Evaluate(Tensors, std::span<Tensor>) const {}
};

struct Constant {
  static constexpr OpInfo kInfo = {.name = "constant", .inputs = 0, .sees_stored_values = true};
  Tensor value;
  static constexpr auto Fields() { return std::tuple{Field{"value", &Constant::value}}; }

  StatusOr<TensorType> InferType(Types) const { return value.type(); }
  void Evaluate(Tensors, Tensor& result) const { result = value; }
};

/// The same real values in another element type (see CastTo). To float32 it dequantises, and with an encoding on its
/// result it quantises.
struct Convert {
  static constexpr OpInfo kInfo = {.name = "convert", .elementwise = true};
  DType dtype = DType::kFloat32;
  static constexpr auto Fields() { return std::tuple{Field{"dtype", &Convert::dtype}}; }

  StatusOr<TensorType> InferType(Types inputs) const { return TensorType{dtype, inputs[0].shape}; }
  void Evaluate(Tensors inputs, Tensor& result) const { result = CastTo(inputs[0], dtype); }
};

/// The same stored integers under another scale and zero point, or under none.
struct Reinterpret {
  static constexpr OpInfo kInfo = {.name = "reinterpret", .sees_stored_values = true};
  TensorType type;
  static constexpr auto Fields() { return std::tuple{Field{"type", &Reinterpret::type}}; }

  StatusOr<TensorType> InferType(Types inputs) const {
    if (inputs[0].dtype == type.dtype && inputs[0].shape == type.shape) return type;
    return Invalid("%s cannot be read as %s", ToString(inputs[0]), ToString(type));
  }
  void Evaluate(Tensors inputs, Tensor& result) const { result = inputs[0].ViewAs(type); }
  Reinterpret Permuted(const Permutation& permutation) const { return {Transposed(type, permutation)}; }
};

/// The same tensor in another memory space. The compiler puts one on every edge between memories.
struct Copy {
  static constexpr OpInfo kInfo = {.name = "copy", .sees_stored_values = true};

  StatusOr<TensorType> InferType(Types inputs) const { return inputs[0]; }
  void Evaluate(Tensors inputs, Tensor& result) const { result = inputs[0]; }
};

}  // namespace kiln

// The KPU's own ops. They see maps as plain bytes: what a byte stands for is in the layers' tables.
#pragma once

#include "targets/k210/k210.h"

namespace kiln::k210::lowering {

/// One layer as the hardware reads it. Operands: the map, the weights, the batch-norm table and the activation table.
struct LayerOp {
  static constexpr OpInfo kInfo = {.name = "k210.conv2d", .inputs = 4, .has_weights = true, .sees_stored_values = true};
  /// The 12 register words, with every address zero.
  std::vector<int64_t> registers;
  /// The source model's share of the work: 0 for a layer that only moves or rescales.
  int64_t macs = 0;
  static constexpr auto Fields() {
    return std::tuple{Field{"registers", &LayerOp::registers}, Field{"macs", &LayerOp::macs}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  Status Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types, const TensorType&) const { return macs; }
};

StatusOr<Value*> AddLayerOp(Graph& graph, const KpuLayer& layer, Value* input, int64_t macs, const std::string& name);

/// The operand's lines of KPU RAM from `first_line` on, as a map of `shape`. Bytes that the operand lacks are
/// undefined.
struct ViewOp {
  static constexpr OpInfo kInfo = {.name = "k210.view", .sees_stored_values = true};
  int64_t first_line = 0;
  Shape shape;
  static constexpr auto Fields() {
    return std::tuple{Field{"first_line", &ViewOp::first_line}, Field{"shape", &ViewOp::shape}};
  }

  StatusOr<TensorType> InferType(Types) const { return TensorType{DType::kUInt8, shape}; }
  void Evaluate(Tensors inputs, Tensor& result) const;
};

/// The operands' lines end to end, as one channel with a line for each row. The memory planner places them so, and
/// nothing is copied.
struct JoinOp {
  static constexpr OpInfo kInfo = {.name = "k210.join", .inputs = OpInfo::kOneOrMore, .sees_stored_values = true};

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

/// Copies a map from main memory to the top left of a canvas of `shape`, whose other pixels are don't-care.
struct UploadOp {
  static constexpr OpInfo kInfo = {.name = "k210.upload", .sees_stored_values = true};
  Shape shape;
  static constexpr auto Fields() { return std::tuple{Field{"shape", &UploadOp::shape}}; }

  StatusOr<TensorType> InferType(Types) const { return TensorType{DType::kUInt8, shape}; }
  void Evaluate(Tensors inputs, Tensor& result) const { WriteStrided(inputs[0], result, Strides(shape), 0); }
};

inline Shape ToShape(const MapShape& map) { return {1, map.channels, map.height, map.width}; }

}  // namespace kiln::k210::lowering

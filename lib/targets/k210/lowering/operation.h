// The lowering of each node on the KPU, as a function from feature maps to a feature map.
#pragma once

#include "targets/k210/lowering/cpu_form.h"

namespace kiln::k210::lowering {

using Maps = std::span<const Map>;

/// The windows that give `result`.
Sweeps Windows(const Window& window, const Value* result);

/// A node, with the epilogue and the pool that are fused into its last layer.
struct Operation {
  /// They have one height and width.
  std::vector<Value*> operands;
  /// The result of the last node that is fused.
  Value* result;
  /// The receptive field in the operands of each pixel of the result, from which tiles are cut.
  Sweeps sweeps;
  /// Plans the layers. It is given the operands, or tiles of them, and the windows to compute.
  std::function<StatusOr<Map>(Sequence&, Maps, const Sweeps&)> run;
  /// Optional. A per-channel operand, as in squeeze and excite. `run` is given it last, broadcast to the first map's
  /// shape.
  Value* gate = nullptr;
  std::optional<CpuForm> on_cpu;
  /// Whether it can be tiled. If not, it falls back to the CPU when it does not fit KPU RAM.
  bool has_tiles = true;
};

/// The operation that begins at `node`, which is quantised.
StatusOr<Operation> OperationOf(Node& node, const SizeTradeoff& tradeoff);

}  // namespace kiln::k210::lowering

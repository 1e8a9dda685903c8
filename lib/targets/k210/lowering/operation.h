// What each node that the KPU has taken does to maps.
#pragma once

#include "targets/k210/lowering/cpu_form.h"

namespace kiln::k210::lowering {

using Maps = std::span<const Map>;

/// The windows that give `result`.
Sweeps Windows(const Window& window, const Value* result);

/// A node, with the activations and the pool that run in its last layer.
struct Operation {
  /// They have one height and width.
  std::vector<Value*> operands;
  /// That of the last node it includes.
  Value* result;
  /// Each pixel of the result depends on one window of the operands, so it can be run on tiles too.
  Sweeps sweeps;
  /// Takes the operands or tiles of them, with the windows to compute.
  std::function<StatusOr<Map>(Sequence&, Maps, const Sweeps&)> run;
  /// Optional. A value for each channel, which `run` is given last, spread over a map like the first.
  Value* gate = nullptr;
  std::optional<CpuForm> on_cpu;
  /// If not, it has no windows, and what does not fit whole goes to the CPU.
  bool has_tiles = true;
};

/// The operation that begins at `node`, which is quantised.
StatusOr<Operation> OperationOf(Node& node, const SizeTradeoff& tradeoff);

}  // namespace kiln::k210::lowering

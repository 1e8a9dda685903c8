// What each node that the KPU has taken does to maps.
#pragma once

#include "targets/k210/lowering/map.h"

namespace kiln::k210::lowering {

/// A node, with the activations and the pool that run in its last layer. Each pixel of the result depends on one window
/// of the operands, which have one height and width, so it can be run on tiles too.
struct Operation {
  std::vector<Value*> operands;
  /// That of the last node it includes.
  Value* result;
  Sweeps sweeps;
  /// Takes the operands or tiles of them, with the windows to compute.
  std::function<StatusOr<Map>(Sequence&, std::span<const Map>, const Sweeps&)> run;
};

/// The operation that begins at `node`, which is quantised.
StatusOr<Operation> OperationOf(Node& node);

}  // namespace kiln::k210::lowering

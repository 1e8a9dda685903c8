// Finds the equations of a recurrent cell among ordinary ops, however an exporter has spelt them.
#pragma once

#include <optional>
#include <vector>

#include "kiln/ir/graph.h"
#include "kiln/ir/ops/recurrent.h"

namespace kiln {

struct FoundCell {
  Recurrent op;
  /// Operands 1 to 4 of the op.
  std::vector<Tensor> parameters;
  /// These are all before any reshapes. There is a state for each of the op's, before the time step and after it.
  Value* input;
  std::vector<Value*> states, next_states;
  int64_t batch, units;
};

/// The cell that gives `hidden`. Its state is `previous`, or with null any value that fits. Only with that given is a
/// plain cell found, since tanh(dense(a) + dense(b)) alone need not be one.
std::optional<FoundCell> FindCell(Value* hidden, Value* previous);

}  // namespace kiln

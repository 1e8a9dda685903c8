// Finds the equations of a recurrent cell among ordinary ops, however an exporter has decomposed it.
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
  /// These values are taken from before any reshapes. The lists hold each state before and after the time step.
  Value* input;
  std::vector<Value*> states, next_states;
  int64_t batch, units;
};

/// The cell that computes `hidden` from the state `previous`. If that is null, any value that fits is the state, and a
/// plain RNN cell is not matched, since tanh(dense(a) + dense(b)) alone need not be one.
std::optional<FoundCell> FindCell(Value* hidden, Value* previous);

}  // namespace kiln

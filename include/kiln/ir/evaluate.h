// The reference evaluator: each op's plain meaning, one node after another. It is slow, and it is the definition that
// passes and targets are tested against.
#pragma once

#include <functional>
#include <vector>

#include "kiln/ir/graph.h"

namespace kiln {

/// Sees each node but the inputs and outputs, in order, with its results. It does not see into bodies.
using NodeObserver = std::function<void(const Node& node, Tensors results)>;

/// Takes one tensor for each input of the graph, of exactly its type, and gives one for each output. State starts at
/// its initial values, unless the caller appends it to the inputs. The next state is then appended to the outputs.
StatusOr<std::vector<Tensor>> Evaluate(const Graph& graph, Tensors inputs, const NodeObserver& observer = nullptr);

/// Whether every operand is a constant, so that EvaluateConstant applies. False for a node without operands or results,
/// and for a branch or loop, whose work has no bound.
bool IsConstantExpression(const Node& node);
/// Constant folding of one node. A small file can describe any amount of such work, so each graph has a budget.
StatusOr<std::vector<Tensor>> EvaluateConstant(Graph& graph, const Node& node);

}  // namespace kiln

#pragma once

#include "kiln/ir/graph.h"
#include "kiln/ir/ops/recurrent.h"

namespace kiln {

/// Whether that operand is a matrix or filters that the node multiplies by, and not a bias or an activation.
inline bool IsWeights(const Node& node, size_t operand) {
  return node.is<Recurrent>() ? Recurrent::IsWeights(operand) : node.op().info().has_weights && operand == 1;
}

}  // namespace kiln

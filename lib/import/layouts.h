// The layouts of a graph's inputs and outputs, which follow from the operators that read and write them.
#pragma once

#include <span>
#include <utility>

#include "kiln/ir/graph.h"

namespace kiln {

/// A value whose layout its operator states, as a convolution does.
using KnownMap = std::pair<const Value*, Layout>;

/// Follows the axes of the known maps through transposes and through ops that leave axes where they are. A tensor that
/// none of them reaches, or that two reach and disagree on, has no layout.
Status InferLayouts(Graph& graph, std::span<const KnownMap> maps);

}  // namespace kiln

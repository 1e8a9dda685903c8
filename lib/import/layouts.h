// Layout inference for a graph's inputs and outputs, from the operators that read and write them.
#pragma once

#include <span>
#include <utility>

#include "kiln/ir/graph.h"

namespace kiln {

/// A value whose layout its operator states, as a convolution does.
using KnownMap = std::pair<const Value*, Layout>;

/// Two values whose axes mean the same, such as a branch's result and that of its If.
using ValuesAlike = std::pair<const Value*, const Value*>;

/// Propagates the layouts of the known feature maps through transposes and through ops that keep their axes. A tensor
/// that none reaches, or that two reach and disagree on, has no layout.
Status InferLayouts(Graph& graph, std::span<const KnownMap> maps, std::span<const ValuesAlike> alike);

}  // namespace kiln

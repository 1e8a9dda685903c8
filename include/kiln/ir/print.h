#pragma once

#include <string>

#include "kiln/ir/graph.h"

namespace kiln {

/// One line for each node, in order:
///   %2 = clamp(%1) {range.min=0, range.max=6} : float32[1x8] 'relu6' on cpu
std::string ToText(const Graph& graph);

/// A Graphviz digraph with one colour for each device. Constants appear only as types, in the nodes that read them.
std::string ToGraphviz(const Graph& graph);

}  // namespace kiln

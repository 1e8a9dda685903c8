// Inlining and outlining: moving nodes between graphs.
#pragma once

#include <span>
#include <vector>

#include "kiln/ir/graph.h"

namespace kiln {

/// Copies the nodes and state of `part` into `to`, with `inputs` in place of its own, and gives its outputs.
StatusOr<std::vector<Value*>> Inline(const Graph& part, std::span<Value* const> inputs, Graph& to);

/// Adds a body's free variables to `captured`: the values from outside that it reads to compute `results`. `is_inside`
/// says which nodes are the body's. Constants are copied into a body, not captured.
void FindCaptures(std::span<Value* const> results, const NodePredicate& is_inside, std::vector<Value*>& captured);

/// The reverse of Inline: a graph that computes `results` from `inputs`, which must be all that they depend on.
StatusOr<Subgraph> Outline(std::span<Value* const> inputs, std::span<Value* const> results);

}  // namespace kiln

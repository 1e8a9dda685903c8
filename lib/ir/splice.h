// Moving nodes between graphs.
#pragma once

#include <span>
#include <vector>

#include "kiln/ir/graph.h"

namespace kiln {

/// Copies the nodes and state of `part` into `to`, with `inputs` in place of its own, and gives its outputs.
StatusOr<std::vector<Value*>> Inline(const Graph& part, std::span<Value* const> inputs, Graph& to);

/// Adds to `captured` the values that a body would have to be given to compute `results`: those from outside that its
/// nodes read. `is_inside` says which nodes are the body's. A constant is copied, not given.
void FindCaptures(std::span<Value* const> results, const NodePredicate& is_inside, std::vector<Value*>& captured);

/// The reverse of Inline: a graph that computes `results` from `inputs`, which they depend on alone.
StatusOr<Subgraph> Outline(std::span<Value* const> inputs, std::span<Value* const> results);

}  // namespace kiln

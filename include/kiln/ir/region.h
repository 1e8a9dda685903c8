// A region is a set of nodes of one device that it compiles together: to fuse them, or to plan its own memory across
// them.
#pragma once

#include <span>
#include <vector>

#include "kiln/ir/graph.h"

namespace kiln {

struct Region {
  /// Producers come before their users.
  std::vector<Node*> nodes;

  /// What it reads from other nodes, constants included, and what others read from it. Each value comes once.
  std::vector<Value*> Inputs() const;
  std::vector<Value*> Outputs() const;
};

// Two ways to partition some of a graph's nodes, which are in its order.

/// Convex connected components: connected nodes are joined unless a path between them would leave the region and come
/// back. So each region can be replaced by one node without making a cycle.
std::vector<Region> ConnectedRegions(const Graph& graph, std::span<Node* const> nodes);

/// For a device that keeps values in its memory while others run.
std::vector<Region> OneRegion(const Graph& graph, std::span<Node* const> nodes);

}  // namespace kiln

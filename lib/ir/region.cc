#include "kiln/ir/region.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/disjoint_sets.h"

namespace kiln {

std::vector<Value*> Region::Inputs() const {
  const std::set<const Node*> inside(nodes.begin(), nodes.end());
  std::set<const Value*> seen;
  std::vector<Value*> inputs;
  for (const Node* node : nodes) {
    for (Value* input : node->inputs()) {
      if (!inside.contains(&input->producer()) && seen.insert(input).second) inputs.push_back(input);
    }
  }
  return inputs;
}

std::vector<Value*> Region::Outputs() const {
  const std::set<const Node*> inside(nodes.begin(), nodes.end());
  std::vector<Value*> outputs;
  for (const Node* node : nodes) {
    for (Value& result : node->results()) {
      if (std::ranges::any_of(result.uses(), [&](Use use) { return !inside.contains(use.node); }))
        outputs.push_back(&result);
    }
  }
  return outputs;
}

// A node's depth is the most times that a path to it has left the given nodes. A path that leaves a region and comes
// back would make the depth rise, so only neighbours of one depth are joined.
std::vector<Region> ConnectedRegions(const Graph& graph, std::span<Node* const> nodes) {
  std::vector<bool> is_given(graph.id_limit());
  for (const Node* node : nodes) is_given[node->id()] = true;
  std::vector<int> depth(graph.id_limit());
  for (const Node* node : graph.order()) {
    for (const Value* input : node->inputs()) {
      const size_t from = input->producer().id();
      depth[node->id()] = std::max(depth[node->id()], depth[from] + (is_given[from] && !is_given[node->id()] ? 1 : 0));
    }
  }
  DisjointSets sets;
  while (sets.size() < graph.id_limit()) sets.Add();
  for (const Node* node : nodes) {
    for (const Value* input : node->inputs()) {
      const size_t from = input->producer().id();
      if (is_given[from] && depth[from] == depth[node->id()]) sets.Join(from, node->id());
    }
  }
  std::vector<Region> regions;
  std::map<size_t, size_t> region_of;
  for (Node* node : nodes) {
    const auto [entry, is_new] = region_of.try_emplace(sets.Root(node->id()), regions.size());
    if (is_new) regions.emplace_back();
    regions[entry->second].nodes.push_back(node);
  }
  return regions;
}

std::vector<Region> OneRegion(const Graph&, std::span<Node* const> nodes) {
  if (nodes.empty()) return {};
  return {Region{{nodes.begin(), nodes.end()}}};
}

}  // namespace kiln

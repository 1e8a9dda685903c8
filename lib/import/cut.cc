#include "import/cut.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace kiln {
namespace {

using Names = std::unordered_set<std::string>;

bool AnyIn(const std::vector<std::string>& names, const Names& set) {
  return std::ranges::any_of(names, [&](const std::string& name) { return !name.empty() && set.contains(name); });
}

}  // namespace

std::vector<size_t> ProducersFirst(const std::vector<SourceNode>& nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) producers.emplace(output, i);
  }
  producers.erase("");
  std::vector<size_t> order, path, inputs_done(nodes.size());
  std::vector<bool> is_reached(nodes.size());
  const auto reach = [&](size_t node) {
    if (!is_reached[node]) path.push_back(node);
    is_reached[node] = true;
  };
  for (size_t root = 0; root < nodes.size(); ++root) {
    for (reach(root); !path.empty();) {
      const size_t node = path.back();
      if (inputs_done[node] == nodes[node].inputs.size()) {
        order.push_back(node);
        path.pop_back();
      } else if (const auto producer = producers.find(nodes[node].inputs[inputs_done[node]++]);
                 producer != producers.end()) {
        reach(producer->second);
      }
    }
  }
  return order;
}

std::vector<bool> NeededNodes(const std::vector<SourceNode>& nodes, const std::vector<std::string>& outputs) {
  Names wanted(outputs.begin(), outputs.end());
  std::vector<bool> needed(nodes.size());
  for (size_t i = nodes.size(); i-- > 0;) {
    needed[i] = AnyIn(nodes[i].outputs, wanted);
    if (needed[i]) wanted.insert(nodes[i].inputs.begin(), nodes[i].inputs.end());
  }
  return needed;
}

std::vector<std::string> SuggestCut(const std::vector<SourceNode>& nodes, const std::vector<std::string>& outputs,
                                    const std::vector<std::string>& computed) {
  const std::vector<bool> needed = NeededNodes(nodes, outputs);
  Names candidates(computed.begin(), computed.end());
  Names lost;
  std::vector<std::string> cut;
  const auto keep = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (!lost.contains(name) && candidates.erase(name) > 0) cut.push_back(name);
    }
  };
  int64_t kept_less_lost = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!needed[i]) continue;
    const bool in_tail = nodes[i].refused || AnyIn(nodes[i].inputs, lost);
    kept_less_lost += in_tail ? -1 : 1;
    if (!in_tail) continue;
    keep(nodes[i].inputs);
    lost.insert(nodes[i].outputs.begin(), nodes[i].outputs.end());
  }
  keep(outputs);
  return kept_less_lost >= 0 ? cut : std::vector<std::string>();
}

}  // namespace kiln

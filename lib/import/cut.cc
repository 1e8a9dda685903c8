#include "import/cut.h"

#include <algorithm>
#include <unordered_set>

namespace kiln {
namespace {

using Names = std::unordered_set<std::string>;

bool AnyIn(const std::vector<std::string>& names, const Names& set) {
  return std::ranges::any_of(names, [&](const std::string& name) { return !name.empty() && set.contains(name); });
}

}  // namespace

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

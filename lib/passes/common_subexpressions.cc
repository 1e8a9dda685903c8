#include <algorithm>
#include <unordered_map>

#include "kiln/passes/passes.h"

namespace kiln {
namespace {

struct AttributeHash {
  size_t operator()(const Tensor& tensor) const {
    const std::optional<uint64_t> origin = tensor.origin();
    return (origin ? *origin : (*this)(tensor.bytes())) ^ (*this)(tensor.shape());
  }
  size_t operator()(const TensorType& type) const { return (*this)(type.shape); }
  size_t operator()(const Subgraph& body) const { return body.depth(); }
  template <class T>
  size_t operator()(const T& value) const {
    if constexpr (std::is_arithmetic_v<T>) {
      return std::hash<T>()(value);
    } else {
      return std::hash<std::string_view>()(AsText(AsBytes(value)));
    }
  }
};

size_t HashOf(const Node& node) {
  size_t hash = AttributeHash()(node.op().name()) ^ AttributeHash()(node.inputs());
  for (const Attribute& attribute : node.op().attributes())
    hash = hash * 31 + std::visit(AttributeHash(), attribute.value);
  return hash;
}

bool ComputeTheSame(const Node& a, const Node& b) {
  return std::ranges::equal(a.inputs(), b.inputs()) && a.op() == b.op() && a.result_types() == b.result_types() &&
         a.device == b.device;
}

// Value numbering, in topological order, so that a node's operands are merged before it is seen.
Status Merge(Graph& graph) {
  std::unordered_multimap<size_t, const Node*> seen;
  for (const Node* node : graph.Snapshot()) {
    if (node->is<Input>() || node->is<Output>()) continue;
    const size_t hash = HashOf(*node);
    const auto [begin, end] = seen.equal_range(hash);
    const auto twin = std::find_if(begin, end, [&](const auto& entry) { return ComputeTheSame(*entry.second, *node); });
    if (twin == end) {
      seen.emplace(hash, node);
      continue;
    }
    for (size_t i = 0; i < node->results().size(); ++i) graph.ReplaceAllUses(node->result(i), twin->second->result(i));
  }
  graph.EraseDeadNodes();
  return OkStatus();
}

}  // namespace

Pass EliminateCommonSubexpressions() { return InEveryGraph({"eliminate-common-subexpressions", Merge}); }

}  // namespace kiln

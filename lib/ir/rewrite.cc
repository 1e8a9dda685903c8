#include "kiln/ir/rewrite.h"

#include <algorithm>

#include "ir/blame.h"
#include "kiln/base/cancellation.h"

namespace kiln {
namespace {

// Catches patterns that undo each other. Real passes make only a few edits for each node.
constexpr size_t kMaxEditsPerNode = 64;

StatusOr<Value*> CarryOver(const Node& original, StatusOr<Value*> added) {
  if (added.ok()) {
    (*added)->producer().device = original.device;
    (*added)->producer().notes = original.notes;
  }
  return added;
}

// Whether some pattern applied.
StatusOr<bool> RewriteNode(Graph& graph, Node& node, std::span<const Pattern> patterns) {
  CancellationPoint();
  const size_t id = node.id();
  Rewriter rewriter(graph, node);
  for (const Pattern& pattern : patterns) {
    const Match match = pattern(node, rewriter);
    if (!match.status.ok()) return graph.node(id) != nullptr ? AtNode(match.status, node) : match.status;
    if (match.declined.empty()) return true;
  }
  return false;
}

// Nodes that an edit makes are visited next, so a chain of fusions, or a transpose sinking through the whole graph,
// takes one sweep.
Status RewriteToFixedPoint(Graph& graph, std::span<const Pattern> patterns, const NodePredicate& only,
                           std::string_view pass_name) {
  size_t edits_left = kMaxEditsPerNode * (graph.order().size() + 1);
  for (bool changed = true; std::exchange(changed, false);) {
    std::vector<size_t> pending(graph.order().size());
    std::ranges::transform(graph.order(), pending.rbegin(), &Node::id);
    while (!pending.empty()) {
      Node* node = graph.node(pending.back());
      pending.pop_back();
      if (node == nullptr || (only && !only(*node))) continue;
      const size_t first_new_id = graph.id_limit();
      KILN_ASSIGN_OR_RETURN(const bool applied, RewriteNode(graph, *node, patterns));
      if (!applied) continue;
      if (--edits_left == 0) return InternalError("the patterns of pass '%s' never settle", pass_name);
      changed = true;
      for (size_t id = graph.id_limit(); id-- > first_new_id;) pending.push_back(id);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Value*> Rewriter::Rebuild(const Node& original, Op op, Operands inputs) {
  return CarryOver(original, graph_.Add(std::move(op), inputs, original.name));
}

StatusOr<Value*> Rewriter::Rebuild(const Node& original, Op op, std::span<Value* const> inputs) {
  return CarryOver(original, graph_.Add(std::move(op), inputs, original.name));
}

StatusOr<Value*> Rewriter::StoreAs(const StatusOr<Value*>& value, const TensorType& type) {
  KILN_ASSIGN_OR_RETURN(Value* stored, StatusOr<Value*>(value));
  if (stored->type() == type) return stored;
  if (stored->type().Real() != type.Real()) {
    return InternalError("a rewrite would replace %s with %s", ToString(type), ToString(stored->type()));
  }
  const Node& producer = stored->producer();
  if (producer.id() < first_new_id_ || !stored->uses().empty() || producer.op().info().sees_stored_values) {
    KILN_ASSIGN_OR_RETURN(stored, Add(Convert{}, {stored}));
  }
  KILN_RETURN_IF_ERROR(graph_.SetEncoding(stored, type.dtype, type.quantization));
  return stored;
}

Status Rewriter::Replace(Node& node, const StatusOr<Value*>& replacement, size_t result) {
  KILN_ASSIGN_OR_RETURN(Value* value, StoreAs(replacement, node.result(result)->type()));
  graph_.ReplaceAllUses(node.result(result), value);
  graph_.EraseIfDead(node);
  return OkStatus();
}

Status Rewriter::ReplaceAll(Node& node, std::span<Value* const> replacements) {
  for (size_t i = 0; i < replacements.size(); ++i) {
    if (node.result(i)->uses().empty()) continue;
    KILN_ASSIGN_OR_RETURN(Value* value, StoreAs(replacements[i], node.result(i)->type()));
    graph_.ReplaceAllUses(node.result(i), value);
  }
  std::vector<size_t> candidates = {node.id()};
  for (const Value* value : replacements) {
    if (value != nullptr) candidates.push_back(value->producer().id());
  }
  for (const size_t id : candidates) {
    if (Node* left = graph_.node(id)) graph_.EraseIfDead(*left);
  }
  return OkStatus();
}

Pass RewritePass(std::string name, std::vector<Pattern> patterns, NodePredicate only) {
  auto run = [name, list = std::move(patterns), filter = std::move(only)](Graph& graph) {
    return RewriteToFixedPoint(graph, list, filter, name);
  };
  return InEveryGraph({std::move(name), std::move(run)});
}

}  // namespace kiln

#include <algorithm>

#include "ir/blame.h"
#include "kiln/base/text.h"
#include "kiln/ir/graph.h"
#include "kiln/ir/ops/control.h"

namespace kiln {
namespace {

// Runs first and follows no edge further than one step, so that a broken graph cannot crash the walks that come after.
Status VerifyOwnership(const Graph& graph) {
  for (size_t id = 0; id < graph.id_limit(); ++id) {
    const Node* node = graph.node(id);
    if (node == nullptr) continue;
    for (const Value* input : node->inputs()) {
      const Node& producer = input->producer();
      if (producer.id() >= graph.id_limit() || graph.node(producer.id()) != &producer) {
        return Invalid("%s reads a value of another graph", Describe(*node));
      }
    }
  }
  return OkStatus();
}

Status VerifyTypes(const Node& node) {
  KILN_ASSIGN_OR_RETURN(const std::vector<TensorType> inferred, node.op().InferTypes(node.input_types()));
  if (inferred.size() != node.results().size()) return Invalid("its operands call for %d results", inferred.size());
  for (size_t i = 0; i < inferred.size(); ++i) {
    const TensorType& type = node.result(i)->type();
    if (node.op().info().sees_stored_values ? type != inferred[i] : type.Real() != inferred[i].Real()) {
      return Invalid("its result is %s, but its operands give %s", ToString(type), ToString(inferred[i]));
    }
  }
  for (const Subgraph& body : BodiesOf(node.op())) KILN_RETURN_IF_ERROR(Verify(*body));
  return OkStatus();
}

}  // namespace

Status Verify(const Graph& graph) {
  if (graph.is_verified_) return OkStatus();
  KILN_RETURN_IF_ERROR(VerifyOwnership(graph));
  std::vector<bool> defined(graph.id_limit());
  for (const Node* node : graph.order()) {
    if (!std::ranges::all_of(node->inputs(), [&](const Value* input) { return defined[input->producer().id()]; })) {
      return Invalid("%s is part of a cycle", Describe(*node));
    }
    KILN_RETURN_IF_ERROR(AtNode(VerifyTypes(*node), *node));
    defined[node->id()] = true;
  }
  for (const auto& [input, output, initial] : graph.states()) {
    if (input->result()->type() != initial.type() || output->input()->type() != initial.type())
      return Invalid("state %s does not keep its type, %s", Quoted(input->name), ToString(initial.type()));
  }
  graph.is_verified_ = true;
  return OkStatus();
}

}  // namespace kiln

#include "ir/splice.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace kiln {
namespace {

using Twins = std::unordered_map<const Value*, Value*>;

Status CopyNode(const Node& node, Graph& to, Twins& twins) {
  std::vector<Value*> operands;
  for (const Value* input : node.inputs()) operands.push_back(twins.at(input));
  KILN_ASSIGN_OR_RETURN(const Value* first, to.Add(node.op(), operands, node.name));
  Node& copy = first->producer();
  copy.device = node.device;
  copy.notes = node.notes;
  copy.spreads = node.spreads;
  for (size_t i = 0; i < node.results().size(); ++i) {
    const TensorType& type = node.result(i)->type();
    KILN_RETURN_IF_ERROR(to.SetEncoding(twins[node.result(i)] = copy.result(i), type.dtype, type.quantization));
  }
  return OkStatus();
}

// Copies whatever the value depends on that has no twin yet.
StatusOr<Value*> CopyValue(const Value* value, Graph& to, Twins& twins) {
  for (std::vector<const Value*> pending = {value}; !pending.empty();) {
    const Node& node = pending.back()->producer();
    const size_t size = pending.size();
    if (twins.contains(pending.back())) {
      pending.pop_back();
      continue;
    }
    for (const Value* input : node.inputs()) {
      if (!twins.contains(input)) pending.push_back(input);
    }
    if (pending.size() == size) KILN_RETURN_IF_ERROR(CopyNode(node, to, twins));
  }
  return twins.at(value);
}

}  // namespace

StatusOr<std::vector<Value*>> Inline(const Graph& part, std::span<Value* const> inputs, Graph& to) {
  Twins twins;
  for (size_t i = 0; i < inputs.size(); ++i) twins[part.inputs()[i]->result()] = inputs[i];
  for (const Graph::State& state : part.states()) {
    KILN_ASSIGN_OR_RETURN(twins[state.input->result()], to.AddInput(state.input->name, state.initial.type()));
  }
  for (const Node* node : part.order()) {
    if (!node->is<Input>() && !node->is<Output>()) KILN_RETURN_IF_ERROR(CopyNode(*node, to, twins));
  }
  for (const auto& [input, output, initial] : part.states()) {
    KILN_RETURN_IF_ERROR(to.AddOutput(output->name, twins.at(output->input())));
    KILN_RETURN_IF_ERROR(to.MakeState(twins.at(input->result())->producer(), *to.outputs().back(), initial));
  }
  std::vector<Value*> outputs;
  for (const Node* output : part.outputs()) outputs.push_back(twins.at(output->input()));
  return outputs;
}

void FindCaptures(std::span<Value* const> results, const NodePredicate& is_inside, std::vector<Value*>& captured) {
  std::unordered_set<const Value*> seen(captured.begin(), captured.end());
  for (std::vector<Value*> pending(results.rbegin(), results.rend()); !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    if (value->constant() != nullptr || !seen.insert(value).second) continue;
    const Node& node = value->producer();
    if (!is_inside(node)) captured.push_back(value);
    if (is_inside(node)) pending.insert(pending.end(), node.inputs().rbegin(), node.inputs().rend());
  }
}

StatusOr<Subgraph> Outline(std::span<Value* const> inputs, std::span<Value* const> results) {
  Graph body;
  Twins twins;
  for (const Value* input : inputs) {
    KILN_ASSIGN_OR_RETURN(twins[input], body.AddInput(input->producer().name, input->type()));
  }
  for (const Value* result : results)
    KILN_RETURN_IF_ERROR(body.AddOutput(result->producer().name, CopyValue(result, body, twins)));
  return Subgraph(std::move(body));
}

}  // namespace kiln

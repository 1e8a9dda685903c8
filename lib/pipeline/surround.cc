// Puts a network between the ends of a pipeline.
#include <algorithm>
#include <unordered_map>

#include "pipeline/pipeline.h"

namespace kiln::pipeline {
namespace {

using Twins = std::unordered_map<const Value*, Value*>;

Status CopyNode(const Node& node, Graph& to, Twins& twins) {
  std::vector<Value*> operands;
  for (const Value* input : node.inputs()) operands.push_back(twins.at(input));
  KILN_ASSIGN_OR_RETURN(const Value* first, to.Add(node.op(), operands, node.name));
  Node& copy = first->producer();
  copy.device = node.device;
  copy.notes = node.notes;
  for (size_t i = 0; i < node.results().size(); ++i) {
    const TensorType& type = node.result(i)->type();
    KILN_RETURN_IF_ERROR(to.SetEncoding(twins[node.result(i)] = copy.result(i), type.dtype, type.quantization));
  }
  return OkStatus();
}

// Copies a whole graph. Its first inputs are `values`, and the rest become inputs of `to`.
StatusOr<std::vector<Value*>> Append(const Graph& part, std::vector<Value*> values, Graph& to) {
  const std::vector<TensorInfo> inputs = InputInfo(part);
  Twins twins;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i == values.size()) {
      KILN_ASSIGN_OR_RETURN(values.emplace_back(), to.AddInput(inputs[i].name, inputs[i].type, inputs[i].layout));
    }
    twins[part.inputs()[i]->result()] = values[i];
  }
  for (const Node* node : part.order()) {
    if (!node->is<Input>() && !node->is<Output>()) KILN_RETURN_IF_ERROR(CopyNode(*node, to, twins));
  }
  values.clear();
  for (const Node* output : part.outputs()) values.push_back(twins.at(output->input()));
  return values;
}

}  // namespace

bool RunsOn(const Machine& machine) {
  return std::ranges::any_of(machine.devices(), [&](const Device& device) {
    return machine.converter(device.name, DetPost::kInfo.name) != nullptr;
  });
}

Status Surround(Graph& graph, const Settings& settings) {
  if (!settings.takes_frames() && !settings.detects()) return OkStatus();
  KILN_ASSIGN_OR_RETURN(const Ends ends, Ends::For(settings, InputInfo(graph), OutputInfo(graph)));

  Graph whole;
  KILN_ASSIGN_OR_RETURN(std::vector<Value*> values, Append(ends.front, {}, whole));
  KILN_ASSIGN_OR_RETURN(values, Append(graph, values, whole));
  KILN_ASSIGN_OR_RETURN(values, Append(ends.back, values, whole));
  for (auto value = values.begin(); const TensorInfo& output : OutputInfo(ends.back))
    KILN_RETURN_IF_ERROR(whole.AddOutput(output.name, *value++, output.layout, output.kept));
  graph = std::move(whole);
  return OkStatus();
}

}  // namespace kiln::pipeline

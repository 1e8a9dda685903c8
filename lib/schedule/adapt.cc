#include <algorithm>
#include <unordered_map>

#include "schedule/devices.h"

namespace kiln {
namespace {

bool RunsInFloat(Node& node, const Machine& machine) {
  if (!NeedsDevice(node) || node.is<Convert>() || node.op().info().sees_stored_values) return false;
  const RegisteredConverter& converter = *machine.converter(node);
  const auto is_float = [&](size_t operand) { return !node.input(operand)->type().quantization; };
  return converter.precision == Precision::kFloat || !node.result()->type().quantization ||
         std::ranges::any_of(ActivationOperands(node), is_float) ||
         (converter.has_integer_form && !converter.has_integer_form(node));
}

// Moves the rounding of a quantised result into a node of its own.
Status SplitOffEncoding(Graph& graph, Value* value) {
  const TensorType stored = value->type();
  const std::vector<Use> uses(value->uses().begin(), value->uses().end());
  KILN_RETURN_IF_ERROR(graph.SetEncoding(value, DType::kFloat32, std::nullopt));
  KILN_ASSIGN_OR_RETURN(Value* rounded, graph.Add(Convert{}, {value}, value->producer().name));
  for (const Use use : uses) graph.SetInput(use, rounded);
  return graph.SetEncoding(rounded, stored.dtype, stored.quantization);
}

Status Isolate(Graph& graph, const Machine& machine) {
  std::unordered_map<const Value*, Value*> dequantized;
  for (Node* node : graph.Snapshot()) {
    if (!RunsInFloat(*node, machine)) continue;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      Value* input = node->input(i);
      if (!input->type().quantization) continue;
      Value*& real = dequantized[input];
      if (real == nullptr) {
        KILN_ASSIGN_OR_RETURN(real, graph.Add(Convert{}, {input}, input->producer().name));
      }
      graph.SetInput({node, i}, real);
    }
    for (Value& result : node->results()) {
      if (result.type().quantization) KILN_RETURN_IF_ERROR(SplitOffEncoding(graph, &result));
    }
  }
  return OkStatus();
}

Status Lower(Graph& graph, const Machine& machine) {
  // Lowering a node erases only it and nodes before it, so the rest of the list stays valid.
  for (Node* node : graph.Snapshot()) {
    const RegisteredConverter* converter = machine.converter(*node);
    if (converter == nullptr || !converter->lower) continue;
    Rewriter rewriter(graph, *node);
    const Status replaced = rewriter.Replace(*node, converter->lower(*node, rewriter));
    if (!replaced.ok()) return WithContext(replaced, Describe(*node));
  }
  return OkStatus();
}

}  // namespace

Pass IsolateFloatNodes(const Machine& machine) {
  return {"isolate-float-nodes", [&machine](Graph& graph) { return Isolate(graph, machine); }};
}

Pass LowerNodes(const Machine& machine) {
  return {"lower-nodes", [&machine](Graph& graph) { return Lower(graph, machine); }};
}

}  // namespace kiln

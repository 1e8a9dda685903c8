#include <algorithm>
#include <unordered_map>

#include "ir/blame.h"
#include "ir/weights.h"
#include "schedule/devices.h"

namespace kiln {
namespace {

// Whether the layer that starts at `node` has all that it needs to run on integers.
bool IsIntegerLayer(Node& node, const Machine& machine) {
  const RegisteredConverter& converter = *machine.converter(node);
  const auto is_quantized = [&](size_t operand) { return node.input(operand)->type().quantization.has_value(); };
  return converter.precision != Precision::kFloat && converter.precision != Precision::kInside &&
         machine.LayerResult(node)->type().quantization &&
         std::ranges::all_of(ActivationOperands(node), is_quantized) &&
         (!node.op().info().has_weights || is_quantized(1)) &&
         (!converter.has_integer_form || converter.has_integer_form(node));
}

StatusOr<std::vector<Node*>> FloatNodes(const Graph& graph, const Machine& machine) {
  std::vector<Node*> nodes;
  std::vector<bool> is_integer(graph.id_limit());
  for (Node* node : graph.order()) {
    if (!NeedsDevice(*node) || node->is<Convert>() || node->op().info().sees_stored_values) continue;
    if (machine.converter(*node) == nullptr)
      return AtNode(Invalid("it has no device that runs it; write the stage file again"), *node);
    is_integer[node->id()] =
        machine.IsInternal(node->input()) ? is_integer[node->input()->producer().id()] : IsIntegerLayer(*node, machine);
    if (!is_integer[node->id()]) nodes.push_back(node);
  }
  return nodes;
}

// Makes a quantised result float, and quantises it in a Convert node of its own.
Status SplitOffEncoding(Graph& graph, Value* value) {
  const TensorType stored = value->type();
  const std::vector<Use> uses = value->CopyUses();
  KILN_RETURN_IF_ERROR(graph.SetEncoding(value, DType::kFloat32, std::nullopt));
  KILN_ASSIGN_OR_RETURN(Value* rounded, graph.Add(Convert{}, {value}, value->producer().name));
  for (const Use use : uses) graph.SetInput(use, rounded);
  return graph.SetEncoding(rounded, stored.dtype, stored.quantization);
}

bool KeepsQuantizedOperand(const Node& node, size_t operand, const Machine& machine) {
  return machine.converter(node)->precision == Precision::kInside && IsWeights(node, operand);
}

Status Isolate(Graph& graph, const Machine& machine) {
  std::unordered_map<const Value*, Value*> dequantized;
  KILN_ASSIGN_OR_RETURN(const std::vector<Node*> nodes, FloatNodes(graph, machine));
  for (Node* node : nodes) {
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      Value* input = node->input(i);
      if (!input->type().quantization || KeepsQuantizedOperand(*node, i, machine)) continue;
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
    if (!replaced.ok()) return AtNode(replaced, *node);
  }
  return OkStatus();
}

std::vector<Region> Partition(const Graph& graph, std::span<Node* const> nodes, const Device& device,
                              const TargetSettings& settings) {
  if (device.partition) return device.partition(graph, nodes);
  if (settings.fuse) return ConnectedRegions(graph, nodes);
  std::vector<Region> alone;
  for (Node* node : nodes) alone.push_back({{node}});
  return alone;
}

Status CompileAll(Graph& graph, const Machine& machine, const Device& device, const TargetSettings& settings) {
  std::vector<Node*> nodes;
  std::ranges::copy_if(graph.order(), std::back_inserter(nodes), [&](const Node* node) {
    const RegisteredConverter* converter = machine.converter(*node);
    return node->device == device.name && (converter == nullptr || !converter->convert);
  });
  for (const Region& region : Partition(graph, nodes, device, settings)) {
    const std::string subject =
        Formatted("compiling for the %s from %s on", device.name, Describe(*region.nodes.front()));
    KILN_RETURN_IF_ERROR(WithContext(device.compile_region(graph, region, settings), subject));
  }
  graph.EraseDeadNodes();
  return OkStatus();
}

}  // namespace

Pass CompileRegions(const Machine& machine, const Device& device, TargetSettings settings) {
  return InEveryGraph(
      {Formatted("compile-%s-regions", device.name), [&machine, &device, given = std::move(settings)](Graph& graph) {
         return CompileAll(graph, machine, device, given);
       }});
}

Pass IsolateFloatNodes(const Machine& machine) {
  return InEveryGraph({"isolate-float-nodes", [&machine](Graph& graph) { return Isolate(graph, machine); }});
}

Pass LowerNodes(const Machine& machine) {
  return InEveryGraph({"lower-nodes", [&machine](Graph& graph) { return Lower(graph, machine); }});
}

}  // namespace kiln

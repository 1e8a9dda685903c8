#include "driver/tail.h"

#include <algorithm>
#include <unordered_set>

#include "ir/splice.h"
#include "kiln/ir/ops.h"
#include "pipeline/pipeline.h"

namespace kiln {
namespace {

bool IsReal(const Value* value) { return value->type().Real().dtype == DType::kFloat32; }

// A float op that breaks a limit may still be legalised by the target's passes. An integer op cannot be.
bool HasNoDevice(Node& node, const Machine& machine, const TargetSettings& settings) {
  return std::ranges::none_of(machine.devices(), [&](const Device& device) {
    const RegisteredConverter* converter = machine.converter(device.name, node.op().name());
    return converter != nullptr && (IsReal(node.result()) || converter->BrokenLimit(node, settings) == nullptr);
  });
}

bool HoldsLayer(const Node* node) {
  const auto has_layer = [](const Subgraph& body) { return std::ranges::any_of(body->order(), HoldsLayer); };
  return node->op().info().has_weights || node->is<Recurrent>() || node->is<MatMul>() ||
         std::ranges::any_of(BodiesOf(node->op()), has_layer);
}

// Removes the nodes that `starts_tail` picks and all that follow them, and gives them as a graph.
StatusOr<std::optional<Graph>> SplitOff(Graph& graph, const std::function<bool(Node&)>& starts_tail) {
  std::unordered_set<const Node*> tail;
  bool has_network = false;
  for (Node* node : graph.order()) {
    const bool follows =
        std::ranges::any_of(node->inputs(), [&](const Value* input) { return tail.contains(&input->producer()); });
    if (follows || (NeedsDevice(*node) && starts_tail(*node))) tail.insert(node);
    has_network |= NeedsDevice(*node) && !tail.contains(node);
  }
  // A tensor that the tail reads in two shapes is given to it once.
  for (const Node* node : graph.order()) {
    const auto goes_to_tail = [&](const Use& use) { return tail.contains(use.node); };
    if (node->is<Reshape>() && node->input()->uses().size() > 1 &&
        std::ranges::all_of(node->result()->uses(), goes_to_tail))
      tail.insert(node);
  }
  const auto is_in_tail = [&](const Graph::State& state) { return tail.contains(state.output); };
  if (tail.empty() || !has_network || std::ranges::any_of(tail, HoldsLayer) ||
      std::ranges::any_of(graph.states(), is_in_tail))
    return std::nullopt;

  std::vector<Value*> outputs, needed;
  for (const Node* output : graph.outputs()) outputs.push_back(output->input());
  FindCaptures(outputs, [&](const Node& node) { return tail.contains(&node); }, needed);
  if (needed.empty() || !std::ranges::all_of(needed, IsReal)) return std::nullopt;
  return pipeline::SplitAt(graph, needed, Layout::kNone);
}

}  // namespace

StatusOr<std::string> SplitOffTail(Graph& graph, const Machine& machine, const TargetSettings& settings) {
  KILN_ASSIGN_OR_RETURN(std::optional<Graph> tail,
                        SplitOff(graph, [&](Node& node) { return HasNoDevice(node, machine, settings); }));
  return tail ? WriteTail(*std::move(tail)) : "";
}

StatusOr<std::optional<Graph>> SplitOffSelection(Graph& graph) {
  const auto makes_list = [](const Node* node) {
    return node->is<SelectBoxes>() || (node->is<TopIndices>() && node->input()->type().dtype == DType::kBool);
  };
  if (std::ranges::none_of(AllNodes(graph), makes_list)) return std::nullopt;
  return SplitOff(graph, [](const Node& node) { return !IsReal(node.result()); });
}

Status AppendTail(Graph& graph, const Graph& tail) {
  std::vector<Value*> values;
  for (const TensorInfo& input : InputInfo(tail)) {
    Node& output = *graph.outputs().front();
    Value*& value = values.emplace_back(output.input());
    if (value->type() != input.type) {
      KILN_ASSIGN_OR_RETURN(value, graph.Add(Convert{}, {value}, output.name));
      KILN_RETURN_IF_ERROR(graph.SetEncoding(value, input.type.dtype, input.type.quantization));
    }
    graph.EraseOutput(output);
  }
  KILN_ASSIGN_OR_RETURN(values, Inline(tail, values, graph));
  for (auto value = values.begin(); const TensorInfo& output : OutputInfo(tail))
    KILN_RETURN_IF_ERROR(graph.AddOutputLike(output, *value++));
  return OkStatus();
}

StatusOr<std::string> WriteTail(Graph tail) {
  tail.Renumber();
  KILN_ASSIGN_OR_RETURN(const Bytes file, WriteStageFile({.graph = std::move(tail)}));
  return std::string(AsText(file));
}

StatusOr<Graph> ReadTail(const std::string& tail, std::span<const TensorInfo> outputs) {
  KILN_ASSIGN_OR_RETURN(const Checkpoint stored, ReadStageFile(AsBytes(tail)));
  const std::vector<TensorInfo> wanted = InputInfo(stored.graph);
  const auto shape = [](const TensorInfo& tensor) -> const Shape& { return tensor.type.shape; };
  if (!std::ranges::equal(wanted, outputs, {}, shape, shape)) return Invalid("its tail does not take its outputs");
  Graph graph;
  for (const TensorInfo& output : outputs)
    KILN_RETURN_IF_ERROR(graph.AddOutput(output.name, graph.AddInput(output.name, output.type)));
  KILN_RETURN_IF_ERROR(AppendTail(graph, stored.graph));
  return graph;
}

StatusOr<std::vector<Companion>> WriteTailSource(const std::string& tail, std::span<const TensorInfo> outputs,
                                                 const std::string& name) {
  KILN_ASSIGN_OR_RETURN(Graph graph, ReadTail(tail, outputs));
  KILN_ASSIGN_OR_RETURN(Artifact source, Compile(std::move(graph), {.output_name = name + "_tail.cpp"}));
  std::vector<Companion> files = std::move(source.companions);
  files.push_back({".cpp", std::move(source.bytes), files.at(0).signature_bytes});  // Both files start alike.
  for (Companion& file : files) file.suffix.insert(0, "_tail");
  return files;
}

}  // namespace kiln

// The parts of a NetInfo that the driver works out.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "driver/internal.h"
#include "driver/stage_file.h"
#include "pipeline/pipeline.h"

namespace kiln {
namespace {

void DescribeWidths(const Graph& graph, NetInfo& info) {
  const auto bits = [](const Value* value) { return static_cast<int>(8 * SizeOf(value->type().dtype)); };
  for (const Node* node : AllNodes(graph)) {
    if (!node->op().info().has_weights) continue;
    info.bits = std::min(info.bits, bits(node->input(1)));
    info.activation_bits = std::min(info.activation_bits, bits(node->result()));
  }
}

// A machine of several devices prefers its accelerator. Copies to it, and views within it, do no work on the shape.
std::optional<Shape> AcceleratorInput(const Graph& graph, const Machine& machine) {
  if (machine.devices().size() < 2) return std::nullopt;
  for (const Node* node : graph.order()) {
    const OpInfo& op = node->op().info();
    const bool computes = op.has_weights || !(op.moves_data || op.sees_stored_values);
    if (node->device == machine.devices().front().name && computes && !node->inputs().empty())
      return node->input()->shape();
  }
  return std::nullopt;
}

std::vector<Tag> Tags(const CompileOptions& options, std::string_view stage) {
  std::vector<Tag> tags;
  const bool is_generated = stage == Name(Stage::kGenerated);
  if (!options.no_fusion && (is_generated || stage == Name(Stage::kAdapted))) {
    tags.push_back({"fused", "a step may do several layers, and then stores only the last one's result"});
  }
  if (!options.no_memory_sharing && is_generated) {
    tags.push_back(
        {"shared-memory", "set the inputs before each run; after it, only outputs and kept tensors can be read"});
  }
  return tags;
}

// The most bytes of each memory that are live at once, when nodes run in the graph's order and share nothing.
std::vector<MemoryUse> LiveBytes(const Graph& graph) {
  struct Bytes {
    int64_t now = 0, most = 0;
  };
  std::map<std::string, Bytes> spaces = {{std::string(kMainMemory), {}}};
  std::unordered_map<const Value*, size_t> uses_left;
  for (const Node* node : graph.order()) {
    if (node->is<Constant>() || node->is<Output>()) continue;
    for (const Value& result : node->results()) {
      Bytes& space = spaces[result.memory];
      space.most = std::max(space.most, space.now += result.type().byte_size());
      uses_left[&result] = result.uses().size();
    }
    for (const Value* input : node->inputs()) {
      if (input->constant() == nullptr && --uses_left[input] == 0)
        spaces[input->memory].now -= input->type().byte_size();
    }
  }
  std::vector<MemoryUse> memory;
  for (const auto& [name, bytes] : spaces)
    memory.insert(name == kMainMemory ? memory.begin() : memory.end(), {name, bytes.most});
  return memory;
}

}  // namespace

Status CompleteNetInfo(const Checkpoint& checkpoint, const Machine& machine, const CompileOptions& options,
                       NetInfo& info) {
  const Graph& graph = checkpoint.graph;
  const std::vector<TensorInfo>& sample_inputs = checkpoint.sample_inputs;
  DescribeWidths(graph, info);
  info.accelerator_input = AcceleratorInput(graph, machine);
  info.tags = Tags(options, info.stage);
  for (size_t i = 0; i < std::min(sample_inputs.size(), info.inputs.size()); ++i) {
    info.inputs[i].fit = sample_inputs[i].fit;
    info.inputs[i].normalization = sample_inputs[i].normalization;
  }
  PipelineInfo described{.options = options.pipeline, .tail = checkpoint.tail, .head_options = checkpoint.head_options};
  if (!checkpoint.tail.empty() && checkpoint.head_options.empty()) {
    KILN_ASSIGN_OR_RETURN(const Checkpoint tail, ReadStageFile(AsBytes(checkpoint.tail)));
    for (const Node* node : tail.graph.order()) {
      if (!NeedsDevice(*node)) continue;
      described.steps.push_back(
          {std::string(node->op().name()), PipelineInfo::Site::kCaller,
           Formatted("%s%sgiving %s", node->name, node->name.empty() ? "" : ", ", ToString(node->result()->type()))});
    }
  }
  return pipeline::Describe(graph, std::move(described), options.outputs, options.fit, info);
}

StatusOr<NetInfo> DescribeCheckpoint(const Checkpoint& checkpoint) {
  const Graph& graph = checkpoint.graph;
  NetInfo info{.target = checkpoint.options.target,
               .format = "stage",
               .stage = std::string(Name(checkpoint.stage)),
               .inputs = InputInfo(graph),
               .outputs = OutputInfo(graph),
               .memory = LiveBytes(graph),
               .notes = {"no buffer is placed yet, so memory is the most that the graph's tensors hold at once"},
               .quantization = checkpoint.quantization,
               .state = DescribeState(graph)};
  for (const Node* node : graph.order()) {
    if (NeedsDevice(*node)) info.steps.push_back(DescribeStep(*node));
  }
  Machine machine;  // With no devices, while the graph can still go to any target.
  if (checkpoint.stage > Stage::kParsed) {
    KILN_ASSIGN_OR_RETURN(const Target* target, FindTarget(info.target));
    KILN_ASSIGN_OR_RETURN(machine, Machine::For(*target));
  }
  KILN_RETURN_IF_ERROR(CompleteNetInfo(checkpoint, machine, checkpoint.options, info));
  return info;
}

}  // namespace kiln

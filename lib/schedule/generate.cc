#include "schedule/generate.h"

#include <algorithm>
#include <unordered_map>

#include "schedule/memory.h"

namespace kiln {
namespace {

bool IsDownload(const Node& node) { return node.is<Copy>() && node.result()->memory == kMainMemory; }

// The nodes that work within a device's own memory in the order in which they were made, each after what it needs. A
// target that has budgeted that memory step by step did so in this order.
std::vector<Node*> CreationOrder(const Graph& graph) {
  std::vector<Node*> roots;
  std::ranges::copy_if(graph.order(), std::back_inserter(roots), [](const Node* node) {
    return NeedsDevice(*node) && node->result()->memory != kMainMemory && node->input()->memory != kMainMemory;
  });
  std::ranges::sort(roots, {}, &Node::id);
  roots.insert(roots.end(), graph.order().begin(), graph.order().end());

  std::vector<Node*> order;
  std::vector<bool> is_listed(graph.id_limit());
  for (std::vector pending(roots.rbegin(), roots.rend()); !pending.empty();) {
    Node* node = pending.back();
    const auto missing =
        std::ranges::find_if(node->inputs(), [&](const Value* input) { return !is_listed[input->producer().id()]; });
    if (missing != node->inputs().end()) {
      pending.push_back(&(*missing)->producer());
      continue;
    }
    pending.pop_back();
    if (!is_listed[node->id()]) order.push_back(node);
    is_listed[node->id()] = true;
  }
  return order;
}

// A download comes straight after the node that makes its operand.
std::vector<Node*> ExecutionOrder(std::span<Node* const> nodes) {
  std::vector<Node*> order;
  for (Node* node : nodes) {
    if (NeedsDevice(*node) && !IsDownload(*node)) order.push_back(node);
    for (const Value& result : node->results()) {
      for (const Use use : result.uses()) {
        if (IsDownload(*use.node)) order.push_back(use.node);
      }
    }
  }
  return order;
}

StepInfo DescribeStep(const Node& node, const Layer& layer) {
  StepInfo info = kiln::DescribeStep(node);
  info.notes.insert(info.notes.end(), layer.notes.begin(), layer.notes.end());
  return info;
}

class Generator {
 public:
  Generator(const Graph& graph, const Machine& machine, std::span<Node* const> order)
      : graph_(graph), machine_(machine), memories_(machine.target().memories), nodes_(ExecutionOrder(order)) {}

  StatusOr<Plan> Run() {
    for (const MemorySpace& memory : memories_) problem_.alignments.push_back(memory.alignment);
    for (const Node* input : graph_.inputs()) problem_.inputs.push_back(Declare(input->result()));
    for (Node* node : nodes_) {
      if (const Status status = Convert(*node); !status.ok()) return WithContext(status, Describe(*node));
    }
    for (const Node* output : graph_.outputs()) {
      if (output->input()->constant() == nullptr) problem_.outputs.push_back(tensors_.at(output->input()));
    }

    layout_ = PlanMemory(problem_);
    KILN_RETURN_IF_ERROR(CheckMemory(problem_, layout_));
    KILN_RETURN_IF_ERROR(CheckCapacity());
    Assemble();
    return std::move(plan_);
  }

 private:
  size_t Declare(const Value* value) {
    const MemorySpace* memory = machine_.memory(value->memory);
    problem_.tensors.push_back({static_cast<size_t>(memory - memories_.data()), memory->bytes(value->type())});
    return tensors_[value] = problem_.tensors.size() - 1;
  }

  Status Convert(Node& node) {
    const RegisteredConverter* converter = machine_.converter(node);
    if (converter == nullptr || !converter->convert) return InternalError("it was not lowered to an op of its device");
    KILN_ASSIGN_OR_RETURN(Layer layer, converter->convert(node));

    MemoryProblem::Access access{.sharing = layer.sharing, .view_offset = layer.view_offset};
    for (const std::variant<const Value*, Tensor>& input : layer.inputs) {
      const Value* const* value = std::get_if<const Value*>(&input);
      if (value != nullptr && (*value)->constant() == nullptr) access.reads.push_back(tensors_.at(*value));
    }
    if (layer.sharing == Sharing::kView && access.reads.empty())
      return InternalError("a view needs a variable operand");
    for (const Value& result : node.results()) access.writes.push_back(Declare(&result));
    if (layer.scratch_bytes > 0) {
      access.writes.push_back(problem_.tensors.size());
      problem_.tensors.push_back({0, layer.scratch_bytes});
    }
    problem_.steps.push_back(std::move(access));
    layers_.push_back(std::move(layer));
    return OkStatus();
  }

  Status CheckCapacity() const {
    for (size_t i = 0; i < memories_.size(); ++i) {
      const MemoryLayout::Space& space = layout_.spaces[i];
      if (space.bytes <= memories_[i].capacity) continue;
      return TooLarge(
          "the network needs %d bytes of %s memory, which has %d; it is fullest at %s. Use a smaller input or "
          "fewer channels there",
          space.bytes, memories_[i].name, memories_[i].capacity,
          nodes_.empty() ? "the inputs" : Describe(*nodes_[space.fullest_step]));
    }
    return OkStatus();
  }

  Buffer BufferOf(size_t tensor) const {
    const MemoryProblem::Block& block = problem_.tensors[tensor];
    return {static_cast<int64_t>(block.space), layout_.offsets[tensor], block.bytes};
  }

  // Equal constants are stored once. An unrolled recurrent layer has the same weights at every step.
  Buffer BufferOf(const Tensor& constant) {
    const auto [entry, first_use] = constants_.try_emplace(AsText(constant.bytes()));
    if (first_use) {
      PadTo(plan_.constants, memories_.front().alignment);
      entry->second = {Buffer::kConstants, std::ssize(plan_.constants), std::ssize(constant.bytes())};
      AppendBytes(plan_.constants, constant.bytes());
    }
    return entry->second;
  }

  Buffer BufferOf(const Value* value) {
    return value->constant() != nullptr ? BufferOf(*value->constant()) : BufferOf(tensors_.at(value));
  }

  void Assemble() {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (layout_.elided[i]) continue;
      const Layer& layer = layers_[i];
      Step& step = plan_.steps.emplace_back(Step{layer.kernel, layer.arguments});
      for (const auto& input : layer.inputs) {
        step.inputs.push_back(std::visit([&](const auto& operand) { return BufferOf(operand); }, input));
      }
      for (const Value& result : nodes_[i]->results()) step.outputs.push_back(BufferOf(&result));
      if (layer.scratch_bytes > 0) step.scratch = BufferOf(problem_.steps[i].writes.back());
      plan_.info.steps.push_back(DescribeStep(*nodes_[i], layer));
    }
    for (const Node* input : graph_.inputs()) plan_.inputs.push_back(BufferOf(input->result()));
    for (const Node* output : graph_.outputs()) plan_.outputs.push_back(BufferOf(output->input()));

    plan_.info.target = machine_.target().name;
    plan_.info.inputs = InputInfo(graph_);
    plan_.info.outputs = OutputInfo(graph_);
    for (size_t i = 0; i < memories_.size(); ++i) {
      plan_.info.memory.push_back(
          {std::string(memories_[i].name), layout_.spaces[i].bytes, layout_.spaces[i].lower_bound});
    }
  }

  const Graph& graph_;
  const Machine& machine_;
  const std::vector<MemorySpace>& memories_;
  std::vector<Node*> nodes_;
  std::vector<Layer> layers_;  // Parallel to nodes_ and to problem_.steps.
  std::unordered_map<const Value*, size_t> tensors_;
  std::unordered_map<std::string_view, Buffer> constants_;  // By their bytes, which the graph and the layers own.
  MemoryProblem problem_;
  MemoryLayout layout_;
  Plan plan_;
};

}  // namespace

StatusOr<Plan> GeneratePlan(const Graph& graph, const Machine& machine, const TargetSettings&) {
  StatusOr<Plan> plan = Generator(graph, machine, graph.order()).Run();
  if (!absl::IsResourceExhausted(plan.status())) return plan;
  return Generator(graph, machine, CreationOrder(graph)).Run();
}

}  // namespace kiln

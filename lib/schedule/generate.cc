#include "schedule/generate.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/large_bytes.h"
#include "ir/blame.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/text.h"
#include "kiln/ir/ops/control.h"
#include "schedule/bodies.h"
#include "schedule/problem.h"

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

// What a graph is compiled as: the network, a branch, or the body of `loop`.
struct Context {
  const Machine& machine;
  const TargetSettings& settings;
  bool is_body = false;
  const Loop* loop = nullptr;
};

StatusOr<Plan> PlanGraph(const Graph& graph, const Context& context);

StatusOr<Layer> ConvertNode(Node& node, const Context& context) {
  const RegisteredConverter* converter = context.machine.converter(node);
  if (converter == nullptr || !converter->convert)
    return InternalError("the %s has no `convert` for it, and neither `lower` nor `compile_region` replaced it",
                         node.device);
  KILN_ASSIGN_OR_RETURN(Layer layer, converter->convert(node));
  if ((layer.sharing == Sharing::kView || layer.sharing == Sharing::kContinue) &&
      (layer.inputs.empty() || VariableOf(layer.inputs[0]) == nullptr)) {
    return InternalError("it shares the bytes of an operand that is not variable");
  }
  if (BodiesOf(node.op()).empty()) return layer;
  const auto bodies = std::make_shared<PlannedBodies>(node.op());
  for (const Subgraph& body : BodiesOf(node.op())) {
    KILN_ASSIGN_OR_RETURN(bodies->plans.emplace_back(),
                          PlanGraph(*body, {context.machine, context.settings, true, node.op().as<Loop>()}));
  }
  layer.command = bodies;
  return layer;
}

// Each value that is carried over, with the one that replaces it.
std::vector<std::pair<const Value*, const Value*>> CarriedValues(const Graph& graph, const Loop* loop) {
  std::vector<std::pair<const Value*, const Value*>> pairs;
  for (const Graph::State& state : graph.states()) pairs.emplace_back(state.input->result(), state.output->input());
  for (int64_t i = 0; loop != nullptr && i < loop->carried; ++i)
    pairs.emplace_back(graph.inputs()[i + 1]->result(), graph.outputs()[i]->input());
  return pairs;
}

Schedule EmptySchedule(const Graph& graph, const Context& context) {
  Schedule schedule{context.machine.target().memories};
  for (const Node* node : graph.order()) {
    if (node->is<Input>()) schedule.inputs.push_back(node->result());
    if (node->is<Output>() && node->input()->constant() == nullptr) schedule.persistent.push_back(node->input());
  }
  if (context.loop != nullptr) {  // Every trip reads the operands that are not carried.
    schedule.persistent.insert(schedule.persistent.end(), schedule.inputs.begin() + 1 + context.loop->carried,
                               schedule.inputs.end());
  }
  if (context.is_body || context.machine.target().keeps_state) schedule.carried = CarriedValues(graph, context.loop);
  return schedule;
}

StatusOr<Schedule> ConvertAll(const Graph& graph, const Context& context, std::span<Node* const> order) {
  Schedule schedule = EmptySchedule(graph, context);
  for (Node* node : ExecutionOrder(order)) {
    CancellationPoint();
    StatusOr<Layer> layer = ConvertNode(*node, context);
    if (!layer.ok()) return AtNode(layer.status(), *node);
    ScheduledLayer& scheduled = schedule.layers.emplace_back(ScheduledLayer{.info = DescribeStep(*node, *layer)});
    scheduled.layer = *std::move(layer);
    for (const Value& result : node->results()) scheduled.results.push_back(&result);
  }
  return schedule;
}

// With several memories the order is the target's business, as it has budgeted them and placed the copies.
void LowerPeak(Schedule& schedule) {
  if (schedule.memories.size() > 1) return;
  if (const std::optional<std::vector<size_t>> order = OrderWithLowerPeak(ScheduleProblem(schedule))) {
    std::vector<ScheduledLayer> layers;
    for (const size_t step : *order) layers.push_back(std::move(schedule.layers[step]));
    schedule.layers = std::move(layers);
  }
}

// Every result in main memory outlasts the run, unless it is continued.
void StopSharing(Schedule& schedule) {
  std::unordered_set<const Value*> continued;
  for (ScheduledLayer& scheduled : schedule.layers) {
    if (scheduled.layer.sharing == Sharing::kContinue) continued.insert(VariableOf(scheduled.layer.inputs[0]));
    if (scheduled.layer.sharing == Sharing::kInPlace) scheduled.layer.sharing = Sharing::kNone;
  }
  const auto is_kept = [&](const Value* value) { return value->memory == kMainMemory && !continued.contains(value); };
  std::ranges::copy_if(schedule.inputs, std::back_inserter(schedule.persistent), is_kept);
  for (const ScheduledLayer& scheduled : schedule.layers) {
    std::ranges::copy_if(scheduled.results, std::back_inserter(schedule.persistent), is_kept);
  }
}

std::string NameOf(const ScheduledLayer& scheduled) {
  return Formatted("%s %s", scheduled.info.op, Quoted(scheduled.info.name));
}

class Assembler {
 public:
  Assembler(const Schedule& schedule, const Machine& machine)
      : machine_(machine), schedule_(schedule), problem_(schedule), layout_(PlanMemory(problem_)) {}

  StatusOr<Plan> Run(const Graph& graph, const Context& context) {
    takes_tensors_ = context.settings.takes_tensors && !context.is_body;
    KILN_RETURN_IF_ERROR(CheckMemory(problem_, layout_));
    const std::optional<int64_t> limit = context.is_body ? std::nullopt : context.settings.memory_limit;
    if (limit) KILN_RETURN_IF_ERROR(CheckLimit(*limit));
    KILN_RETURN_IF_ERROR(CheckCapacity());
    for (size_t i = 0; i < schedule_.layers.size(); ++i) {
      if (!layout_.elided[i]) AddStep(i);
    }
    for (const Node* input : graph.inputs()) plan_.inputs.push_back(BufferOf(input->result()));
    for (const Node* output : graph.outputs()) plan_.outputs.push_back(BufferOf(output->input()));
    for (const auto& [current, next] : CarriedValues(graph, context.loop)) {
      Carried carried{BufferOf(current), BufferOf(current), BufferOf(next)};
      if (!layout_.homes.empty()) carried.home.offset = layout_.homes[plan_.state.size()];
      plan_.state.push_back(carried);
    }
    plan_.info.state = DescribeState(graph);
    plan_.info.inputs = InputInfo(graph);
    plan_.info.outputs = OutputInfo(graph);
    for (size_t i = 0; i < schedule_.memories.size(); ++i) {
      plan_.info.memory.push_back(
          {std::string(schedule_.memories[i].name), layout_.spaces[i].bytes, layout_.spaces[i].lower_bound});
    }
    return std::move(plan_);
  }

 private:
  Status CheckLimit(int64_t limit) const {
    constexpr size_t kMostNamed = 5;
    const MemoryLayout::Space& space = layout_.spaces[0];
    if (space.bytes <= limit) return OkStatus();
    const std::vector<StepUse> uses = MainMemoryUse(problem_);
    std::vector<size_t> steps;
    for (size_t i = 0; i < uses.size(); ++i) {
      if (!layout_.elided[i] && (uses[i].during > limit || i == space.fullest_step)) steps.push_back(i);
    }
    std::ranges::stable_sort(steps, std::greater(), [&](size_t step) { return uses[step].during; });
    std::vector<std::string> names;
    for (const size_t step : std::span(steps).first(std::min(steps.size(), kMostNamed))) {
      names.push_back(Formatted("%s (%d bytes)", NameOf(schedule_.layers[step]), uses[step].during));
    }
    if (steps.size() > kMostNamed) names.push_back(Formatted("%d more", steps.size() - kMostNamed));
    return TooLarge(
        "the network needs %d bytes of memory, over the --memory-limit of %d, because of %s. Raise the limit, or use a "
        "smaller input or fewer channels there",
        space.bytes, limit, names.empty() ? "its inputs and outputs" : Join(names, ", "));
  }

  Status CheckCapacity() const {
    for (size_t i = 0; i < schedule_.memories.size(); ++i) {
      const MemorySpace& memory = schedule_.memories[i];
      const MemoryLayout::Space& space = layout_.spaces[i];
      if (space.bytes <= memory.capacity) continue;
      return TooLarge(
          "the network needs %d bytes of %s memory, which has %d; it is fullest at %s. Use a smaller input or "
          "fewer channels there",
          space.bytes, memory.name, memory.capacity,
          schedule_.layers.empty() ? "the inputs" : NameOf(schedule_.layers[space.fullest_step]));
    }
    return OkStatus();
  }

  Buffer BufferOf(size_t tensor) const {
    const MemoryProblem::Block& block = problem_.tensors[tensor];
    return {static_cast<int64_t>(block.space), layout_.offsets[tensor], block.bytes};
  }

  // Equal constants are stored once. An unrolled loop has the same weights in every trip.
  Buffer BufferOf(const Tensor& constant) {
    const std::optional<uint64_t> origin = takes_tensors_ ? constant.origin() : std::nullopt;
    std::optional<Buffer>& buffer = origin ? deferred_[*origin] : constants_[AsText(constant.bytes())];
    if (!buffer) buffer = Store(constant);
    return *buffer;
  }
  Buffer BufferOf(ByteView constant) {
    std::optional<Buffer>& buffer = constants_[AsText(constant)];
    if (!buffer) buffer = Store(Tensor::FromBytes({DType::kUInt8, {std::ssize(constant)}}, constant).value());
    return *buffer;
  }
  Buffer Store(const Tensor& constant) {
    const int64_t alignment = schedule_.memories.front().alignment;
    const Buffer buffer{Buffer::kConstants, RoundUp(plan_.constant_bytes(), alignment), constant.type().byte_size()};
    if (takes_tensors_) {
      plan_.tensors.push_back({buffer.offset, constant});
    } else {
      PadTo(plan_.constants, alignment);
      AppendLarge(plan_.constants, constant.bytes());
    }
    return buffer;
  }
  Buffer BufferOf(const Value* value) {
    return value->constant() != nullptr ? BufferOf(*value->constant()) : BufferOf(problem_.tensor_of.at(value));
  }

  void AddStep(size_t index) {
    CancellationPoint();
    const auto& [layer, results, info] = schedule_.layers[index];
    Step step{.kernel = layer.kernel,
              .arguments = layer.arguments,
              .command = layer.command,
              .target = std::string(machine_.OwnerOf(info.device).name)};
    for (const auto& input : layer.inputs) {
      step.inputs.push_back(std::visit([&](const auto& operand) { return BufferOf(operand); }, input));
    }
    for (const Value* result : results) step.outputs.push_back(BufferOf(result));
    const std::span<const size_t> scratch = std::span(problem_.steps[index].writes).subspan(results.size());
    if (const auto* bodies = dynamic_cast<const PlannedBodies*>(layer.command.get())) {
      const auto place = [&](const Plan& body, const Buffer& buffer) {
        if (buffer.space == Buffer::kConstants)
          return BufferOf(ByteView(body.constants).subspan(buffer.offset, buffer.bytes));
        return Buffer{buffer.space, layout_.offsets[scratch[buffer.space]] + buffer.offset, buffer.bytes};
      };
      return AppendControlSteps(*bodies, step, info, place, plan_);
    }
    if (!scratch.empty()) step.scratch = BufferOf(scratch[0]);
    plan_.steps.push_back(std::move(step));
    plan_.info.steps.emplace_back(info).kernel = layer.kernel;
  }

  const Machine& machine_;
  const Schedule& schedule_;
  ScheduleProblem problem_;
  MemoryLayout layout_;
  bool takes_tensors_ = false;
  // By their bytes, which the graph and the layers own, or by their origin.
  std::unordered_map<std::string_view, std::optional<Buffer>> constants_;
  std::unordered_map<uint64_t, std::optional<Buffer>> deferred_;
  Plan plan_;
};

StatusOr<Plan> PlanInOrder(const Graph& graph, const Context& context, std::span<Node* const> order) {
  KILN_ASSIGN_OR_RETURN(Schedule schedule, ConvertAll(graph, context, order));
  context.settings.share_memory ? LowerPeak(schedule) : StopSharing(schedule);
  for (const Target* target : context.machine.targets()) {
    if (target->merge_layers) KILN_RETURN_IF_ERROR(target->merge_layers(schedule, context.settings));
  }
  KILN_ASSIGN_OR_RETURN(Plan plan, Assembler(schedule, context.machine).Run(graph, context));
  plan.info.target = context.machine.target().name;
  return plan;
}

StatusOr<Plan> PlanGraph(const Graph& graph, const Context& context) {
  StatusOr<Plan> plan = PlanInOrder(graph, context, graph.order());
  if (!absl::IsResourceExhausted(plan.status()) || context.machine.target().memories.size() == 1) return plan;
  return PlanInOrder(graph, context, CreationOrder(graph));
}

}  // namespace

StatusOr<Plan> GeneratePlan(const Graph& graph, const Machine& machine, const TargetSettings& settings) {
  return PlanGraph(graph, {machine, settings});
}

void PassState(Plan& plan) {
  for (size_t i = 0; i < plan.state.size(); ++i) {
    plan.inputs.push_back(plan.state[i].current);
    plan.outputs.push_back(plan.state[i].next);
    plan.info.inputs.push_back({plan.info.state[i].name, plan.info.state[i].type});
    plan.info.outputs.push_back(plan.info.inputs.back());
    plan.info.passes_state = true;
  }
  plan.state.clear();
}

}  // namespace kiln

#include "schedule/assemble.h"

#include <algorithm>
#include <unordered_map>

#include "base/large_bytes.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/text.h"
#include "schedule/bodies.h"
#include "schedule/problem.h"

namespace kiln {
namespace {

std::string NameOf(const ScheduledLayer& scheduled) {
  return Formatted("%s %s", scheduled.info.op, Quoted(scheduled.info.name));
}

class Assembler {
 public:
  Assembler(const Schedule& schedule, const Machine& machine)
      : machine_(machine), schedule_(schedule), problem_(schedule), layout_(PlanMemory(problem_)) {}

  StatusOr<Plan> Run(const Graph& graph, const PlanningContext& context) {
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

  // Equal constants are stored once. An unrolled loop has the same weights in every iteration.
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
  // The pooled constants, keyed by their bytes, which the graph and the layers own, or by a deferred tensor's origin.
  std::unordered_map<std::string_view, std::optional<Buffer>> constants_;
  std::unordered_map<uint64_t, std::optional<Buffer>> deferred_;
  Plan plan_;
};

}  // namespace

std::vector<std::pair<const Value*, const Value*>> CarriedValues(const Graph& graph, const Loop* loop) {
  std::vector<std::pair<const Value*, const Value*>> pairs;
  for (const Graph::State& state : graph.states()) pairs.emplace_back(state.input->result(), state.output->input());
  for (int64_t i = 0; loop != nullptr && i < loop->carried; ++i)
    pairs.emplace_back(graph.inputs()[i + 1]->result(), graph.outputs()[i]->input());
  return pairs;
}

StatusOr<Plan> AssemblePlan(const Schedule& schedule, const Graph& graph, const PlanningContext& context) {
  return Assembler(schedule, context.machine).Run(graph, context);
}

}  // namespace kiln

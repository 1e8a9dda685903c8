#include "schedule/generate.h"

#include <algorithm>
#include <unordered_set>

#include "ir/blame.h"
#include "kiln/base/cancellation.h"
#include "kiln/ir/ops/control.h"
#include "schedule/assemble.h"
#include "schedule/bodies.h"
#include "schedule/problem.h"

namespace kiln {
namespace {

bool IsDownload(const Node& node) { return node.is<Copy>() && node.result()->memory == kMainMemory; }

// A topological order in which the nodes that work within a device's own memory come as they were created. A target
// that has budgeted that memory step by step did so in this order.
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

// The nodes that become layers. A download (a copy to main memory) comes straight after the producer of its operand.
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

StatusOr<Plan> PlanGraph(const Graph& graph, const PlanningContext& context);

StatusOr<Layer> ConvertNode(Node& node, const PlanningContext& context) {
  const RegisteredConverter* converter = context.machine.converter(node);
  if (converter == nullptr || !converter->convert)
    return InternalError("the %s has no `convert` for it, and neither `lower` nor `compile_region` replaced it",
                         node.device);
  KILN_ASSIGN_OR_RETURN(Layer layer, converter->convert(node));
  if ((layer.sharing == Sharing::kView || layer.sharing == Sharing::kContinue) &&
      (layer.inputs.empty() || VariableOf(layer.inputs[0]) == nullptr)) {
    return InternalError("its result aliases its first operand, which is missing or constant");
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

Schedule EmptySchedule(const Graph& graph, const PlanningContext& context) {
  Schedule schedule{context.machine.target().memories};
  for (const Node* node : graph.order()) {
    if (node->is<Input>()) schedule.inputs.push_back(node->result());
    if (node->is<Output>() && node->input()->constant() == nullptr) schedule.persistent.push_back(node->input());
  }
  if (context.loop != nullptr) {  // Every iteration reads the loop-invariant operands.
    schedule.persistent.insert(schedule.persistent.end(), schedule.inputs.begin() + 1 + context.loop->carried,
                               schedule.inputs.end());
  }
  if (context.is_body || context.machine.target().keeps_state) schedule.carried = CarriedValues(graph, context.loop);
  return schedule;
}

StatusOr<Schedule> ConvertAll(const Graph& graph, const PlanningContext& context, std::span<Node* const> order) {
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

// Reorders the layers for a lower memory peak. With several memories the order stays, as the target budgeted for it.
void LowerPeak(Schedule& schedule) {
  if (schedule.memories.size() > 1) return;
  if (const std::optional<std::vector<size_t>> order = OrderWithLowerPeak(ScheduleProblem(schedule))) {
    std::vector<ScheduledLayer> layers;
    for (const size_t step : *order) layers.push_back(std::move(schedule.layers[step]));
    schedule.layers = std::move(layers);
  }
}

// Turns off buffer reuse: every result in main memory stays live to the end, except a concat's unfinished parts.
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

StatusOr<Plan> PlanInOrder(const Graph& graph, const PlanningContext& context, std::span<Node* const> order) {
  KILN_ASSIGN_OR_RETURN(Schedule schedule, ConvertAll(graph, context, order));
  context.settings.share_memory ? LowerPeak(schedule) : StopSharing(schedule);
  for (const Target* target : context.machine.targets()) {
    if (target->merge_layers) KILN_RETURN_IF_ERROR(target->merge_layers(schedule, context.settings));
  }
  KILN_ASSIGN_OR_RETURN(Plan plan, AssemblePlan(schedule, graph, context));
  plan.info.target = context.machine.target().name;
  return plan;
}

StatusOr<Plan> PlanGraph(const Graph& graph, const PlanningContext& context) {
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

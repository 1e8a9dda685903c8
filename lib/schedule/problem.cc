#include "schedule/problem.h"

#include <algorithm>

#include "schedule/bodies.h"

namespace kiln {

const Value* VariableOf(const std::variant<const Value*, Tensor>& operand) {
  const Value* const* value = std::get_if<const Value*>(&operand);
  return value != nullptr && (*value)->constant() == nullptr ? *value : nullptr;
}

ScheduleProblem::ScheduleProblem(const Schedule& schedule) {
  const auto declare = [&](const Value* value) {
    const auto memory = std::ranges::find(schedule.memories, value->memory, &MemorySpace::name);
    tensors.push_back({static_cast<size_t>(memory - schedule.memories.begin()), memory->bytes(value->type())});
    return tensor_of[value] = tensors.size() - 1;
  };
  for (const MemorySpace& memory : schedule.memories) alignments.push_back(memory.alignment);
  for (const Value* input : schedule.inputs) inputs.push_back(declare(input));
  for (const auto& [layer, results, info] : schedule.layers) {
    Access& access = steps.emplace_back(
        Access{.sharing = layer.sharing, .view_offset = layer.view_offset, .may_fail = layer.may_fail});
    for (const auto& operand : layer.inputs) {
      if (const Value* value = VariableOf(operand)) access.reads.push_back(tensor_of.at(value));
    }
    for (const Value* result : results) access.writes.push_back(declare(result));
    const auto add_scratch = [&](size_t space, int64_t bytes) {
      access.writes.push_back(tensors.size());
      tensors.push_back({space, bytes});
    };
    if (const auto* bodies = dynamic_cast<const PlannedBodies*>(layer.command.get())) {
      for (size_t space = 0; space < alignments.size(); ++space) add_scratch(space, bodies->BytesIn(space));
    } else if (layer.scratch_bytes > 0) {
      add_scratch(0, layer.scratch_bytes);
    }
  }
  for (const Value* value : schedule.persistent) outputs.push_back(tensor_of.at(value));
  for (const auto& [current, next] : schedule.carried) {
    states.push_back({tensor_of.at(current)});
    if (next->constant() == nullptr) states.back().next = tensor_of.at(next);
  }
}

std::vector<StepUse> MainMemoryUse(const Schedule& schedule) { return MainMemoryUse(ScheduleProblem(schedule)); }

MemoryUse PlanMainMemory(const Schedule& schedule) {
  const MemoryLayout::Space space = PlanMemory(ScheduleProblem(schedule)).spaces[0];
  return {std::string(kMainMemory), space.bytes, space.lower_bound};
}

}  // namespace kiln

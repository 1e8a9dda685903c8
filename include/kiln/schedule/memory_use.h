// What a schedule needs of main memory, for a target that merges layers to need less.
#pragma once

#include <variant>
#include <vector>

#include "kiln/ir/schedule.h"

namespace kiln {

/// The value, if the operand is one that lies in working memory.
const Value* VariableOf(const std::variant<const Value*, Tensor>& operand);

/// The live bytes just before a layer, and while it runs.
struct StepUse {
  int64_t before = 0, during = 0;
};
std::vector<StepUse> MainMemoryUse(const Schedule& schedule);

/// With the gaps that placing the buffers leaves, which the lower bound lacks.
MemoryUse PlanMainMemory(const Schedule& schedule);

}  // namespace kiln

// What a schedule needs of main memory, for a target that merges layers to need less.
#pragma once

#include <variant>
#include <vector>

#include "kiln/ir/schedule.h"

namespace kiln {

/// The operand's value if it lies in working memory, or null for a constant.
const Value* VariableOf(const std::variant<const Value*, Tensor>& operand);

/// The live bytes just before a layer, and while it runs.
struct StepUse {
  int64_t before = 0, during = 0;
};
std::vector<StepUse> MainMemoryUse(const Schedule& schedule);

/// Plans the arena. Its size includes the gaps between buffers, and its lower bound is the peak of live bytes.
MemoryUse PlanMainMemory(const Schedule& schedule);

}  // namespace kiln

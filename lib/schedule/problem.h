#pragma once

#include <unordered_map>

#include "kiln/ir/schedule.h"
#include "schedule/memory.h"

namespace kiln {

/// A schedule as the planner sees it, with a step for each layer. Scratch comes last among a step's writes. A branch or
/// loop has scratch in each memory, for its bodies.
struct ScheduleProblem : MemoryProblem {
  explicit ScheduleProblem(const Schedule& schedule);

  std::unordered_map<const Value*, size_t> tensor_of;
};

}  // namespace kiln

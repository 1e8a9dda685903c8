// Memory planning, for any target. It sees only sizes and who reads and writes what, never a graph.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/base/status.h"
#include "kiln/schedule/memory_use.h"

namespace kiln {

/// Live ranges: an input is live from before the first step, and an output until after the last. Any other tensor is
/// live from the step that writes it to its last reader. Kernel scratch is a tensor that is written and never read.
/// Each state has a home, which is a buffer in main memory that is live throughout.
struct MemoryProblem {
  struct Block {
    size_t space = 0;
    int64_t bytes = 0;
  };
  struct Access {
    std::vector<size_t> reads;
    std::vector<size_t> writes;
    /// Applies to the first of `writes`.
    Sharing sharing = Sharing::kNone;
    int64_t view_offset = 0;
    bool may_fail = false;
  };
  /// As in Carried: an input, and the output that replaces it. `next` is absent if a constant does.
  struct State {
    size_t current;
    std::optional<size_t> next;
  };

  /// One for each memory space.
  std::vector<int64_t> alignments;
  std::vector<Block> tensors;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  std::vector<Access> steps;
  std::vector<State> states;
};

struct MemoryLayout {
  struct Space {
    int64_t bytes = 0;
    /// The peak of live bytes, and the step at which it is reached.
    int64_t lower_bound = 0;
    size_t fullest_step = 0;
  };

  /// For each tensor.
  std::vector<int64_t> offsets;
  /// For each step: whether its result is in place already, so that it need not run.
  std::vector<bool> elided;
  std::vector<Space> spaces;
  /// For each state.
  std::vector<int64_t> homes;
};

MemoryLayout PlanMemory(const MemoryProblem& problem);

std::vector<StepUse> MainMemoryUse(const MemoryProblem& problem);

/// For a problem with one memory space: the steps' indices in an order whose peak is lower, if one is found.
std::optional<std::vector<size_t>> OrderWithLowerPeak(const MemoryProblem& problem);

/// Replays the steps and confirms that no write touches bytes that are still needed. It shares no code with the
/// planner.
Status CheckMemory(const MemoryProblem& problem, const MemoryLayout& layout);

}  // namespace kiln

// A network between conversion and memory planning: its layers, in the order in which they will run.
#pragma once

#include <span>
#include <vector>

#include "kiln/ir/target.h"

namespace kiln {

struct ScheduledLayer {
  Layer layer;
  std::vector<const Value*> results;
  StepInfo info;
};

struct Schedule {
  std::span<const MemorySpace> memories;
  std::vector<const Value*> inputs;
  /// The values that must outlast a run. None is a constant.
  std::vector<const Value*> persistent;
  std::vector<ScheduledLayer> layers;
  /// State and loop-carried values: an input, and the persistent value or constant that replaces it in the next run or
  /// iteration.
  std::vector<std::pair<const Value*, const Value*>> carried;
};

}  // namespace kiln

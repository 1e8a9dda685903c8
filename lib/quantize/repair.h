// The search for mixed precision: which layers to keep in float because 8 bits ruin them. A trial reuses the encodings
// and weights that calibration chose, and runs on the default target, so it needs no further calibration and no
// lowering.
#pragma once

#include <string>
#include <vector>

#include "quantize/encode.h"
#include "quantize/judge.h"

namespace kiln {

/// A float graph, and all that was decided for quantising it.
struct CalibratedGraph {
  Graph graph;
  Selection selection;
  Decisions decisions;
  Calibration calibration;
  Judge judge;
};

struct RepairGoal {
  /// The most that Verdict::excess may be.
  double excess = 1;
  /// Whether to go on after that is met, for as long as a few more float layers still lower the loss by much.
  bool takes_easy_gains = true;
  /// The most multiply-accumulates that may go to float.
  int64_t most_macs = INT64_MAX;
};

struct Repair {
  /// The layers to keep in float. If they do not suffice, they are just the most sensitive, worst first.
  std::vector<std::string> layers;
  bool suffices = false;
};

StatusOr<Repair> FindRepair(const CalibratedGraph& calibrated, const Machine& machine, const RepairGoal& goal);

}  // namespace kiln

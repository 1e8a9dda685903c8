// What each step reads, and how long each buffer lives.
#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "kiln/base/plan.h"
#include "kiln/ir/graph.h"

namespace kiln {

struct Dataflow {
  /// Indices of the network's inputs, and of steps.
  struct Sources {
    std::set<size_t> inputs, steps;
  };

  /// Bytes that hold one value from `first_step` to `last_step`. An input is set at step -1, and an output is read at
  /// the one after the last.
  struct Block {
    Buffer buffer;
    int64_t first_step, last_step;
    /// "input", "output", "state", "temporary" or "scratch".
    std::string_view kind;
  };

  std::vector<Sources> steps, outputs;
  std::vector<Block> blocks;
};

/// A plan has no edges, so this follows its bytes: a step reads from whichever steps last wrote its operands.
Dataflow TraceDataflow(const Plan& plan);

/// Each node that needs a device is a step, and there are no blocks.
Dataflow TraceDataflow(const Graph& graph);

}  // namespace kiln

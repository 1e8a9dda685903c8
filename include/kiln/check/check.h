// The checks that Kiln's own targets pass, for any target to run. `kiln check` calls them. docs/targets.md states the
// bounds.
#pragma once

#include <map>

#include "kiln/driver/compile.h"

namespace kiln {

/// A small valid float network, for inputs from -1 to 1. It has odd sizes, broadcasting, shared and repeated operands,
/// constants on either side, and outputs that are also read. Some have state, and branches and loops, which depend on
/// the sign of the first input value. Which graph a seed gives may change between releases.
Graph RandomGraph(uint64_t seed);

struct CheckSummary {
  size_t agreed = 0;
  /// Refused as unsupported or too large, which is no failure.
  size_t refused = 0;
  /// By device. One that is missing here was not checked.
  std::map<std::string, size_t> steps;
};

/// Compiles the random graphs of `count` seeds with `options`, in float if the target allows and quantised if it can.
/// The graph after each pass and the loaded file must agree with the reference evaluator, compiling onward from a stage
/// file must give the same bytes, and a file that is cut short must be refused or still be right. An error names the
/// seed.
StatusOr<CheckSummary> CheckTarget(const CompileOptions& options, uint64_t first_seed = 1, size_t count = 200);

}  // namespace kiln

// Minimum ranges for logits and probabilities. If the samples lack what a network detects, its scores never rise, and
// calibration alone would clip them on real inputs.
#pragma once

#include <unordered_map>

#include "kiln/ir/graph.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// What a value at the network's end has to be able to hold.
struct ScoreRange {
  /// The range over which the sigmoid, softmax or threshold after it is sensitive.
  Range range = {0, 0};
  /// Whether it is an output, to which the caller may apply such a function.
  bool is_read_raw = false;
  /// Whether some reader needs finer steps than `range` would leave.
  bool needs_detail = false;

  void Merge(const ScoreRange& other);
  /// `seen`, with room for the scores that it lacks.
  Range Covering(Range seen) const;
};

/// Whether values that stayed in this range look like logits that never fired.
bool LooksLikeIdleLogits(Range seen);

/// For the values from which only moves and elementwise functions lead to such a function or to an output.
std::unordered_map<const Value*, ScoreRange> FindScoreRanges(const Graph& graph);

}  // namespace kiln

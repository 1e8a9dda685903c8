// All that the samples tell about a selection, in memory that does not depend on how many there are.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "quantize/calibration.h"
#include "quantize/histogram.h"
#include "quantize/moments.h"
#include "quantize/selection.h"

namespace kiln {

struct Statistics {
  /// For each group, the range of its sources, and their histogram if it may be clipped.
  std::vector<Range> ranges;
  std::vector<std::optional<Histogram>> histograms;
  /// For each head.
  std::vector<std::vector<Range>> channel_ranges;
  /// For each layer whose weights are float. Empty without samples.
  std::unordered_map<const Node*, InputMoments> moments;
};

/// Runs the samples twice, since a histogram's bounds must be known first. Histograms are made only if `clips`.
StatusOr<Statistics> CollectStatistics(const Graph& graph, const Selection& selection, const Calibration& calibration,
                                       bool clips);

}  // namespace kiln

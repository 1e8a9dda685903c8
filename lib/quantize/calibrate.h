#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kiln/ir/graph.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// Runs one graph, from a tensor for each input to a tensor for each output.
using GraphRunner = std::function<StatusOr<std::vector<Tensor>>(Tensors inputs)>;

/// What calibration runs on. The driver supplies it, so this layer needs neither files nor a target.
struct Calibration {
  size_t sample_count = 0;
  /// One tensor for each input of the graph.
  std::function<StatusOr<std::vector<Tensor>>(size_t index)> sample;
  std::function<StatusOr<GraphRunner>(Graph)> make_runner;
  /// Optional. Called after each sample.
  std::function<void(size_t done)> on_progress;
};

/// The smallest and largest number that each of `values` takes over the samples, one sample in memory at a time.
StatusOr<std::vector<Range>> ObserveRanges(const Graph& graph, std::span<const Value* const> values,
                                           const Calibration& calibration);

}  // namespace kiln

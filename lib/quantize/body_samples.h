#pragma once

#include <vector>

#include "quantize/calibration.h"

namespace kiln {

using SampleList = std::vector<std::vector<Tensor>>;

/// Calibration samples for each body of a branch or loop: the inputs that it gets while the graph runs on its own
/// samples. If there are many, a bounded number is drawn at random. A branch that is never taken has none.
StatusOr<std::vector<SampleList>> SamplesOfBodies(const Graph& graph, const Node& node, const Calibration& calibration);

}  // namespace kiln

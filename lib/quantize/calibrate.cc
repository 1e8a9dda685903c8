#include "quantize/calibrate.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln {
namespace {

// A copy of the graph with `values` as further outputs.
StatusOr<Graph> WithProbes(const Graph& graph, std::span<const Value* const> values) {
  Graph probed = graph.Clone();
  for (Node* node : probed.order()) node->device.clear();
  for (const Value* value : values) KILN_RETURN_IF_ERROR(probed.AddOutput(value->producer().name, probed.Twin(value)));
  return probed;
}

// Whether every value was finite.
bool Widen(Range& range, std::span<const float> values) {
  Range wider = range;
  bool finite = true;
  for (const float x : values) {
    wider = {std::min(wider.min, x), std::max(wider.max, x)};
    finite &= std::isfinite(x);
  }
  range = wider;
  return finite;
}

}  // namespace

StatusOr<std::vector<Range>> ObserveRanges(const Graph& graph, std::span<const Value* const> values,
                                           const Calibration& calibration) {
  if (calibration.sample_count == 0) return Invalid("calibration needs at least one sample");
  KILN_ASSIGN_OR_RETURN(Graph probed, WithProbes(graph, values));
  KILN_ASSIGN_OR_RETURN(const GraphRunner run, calibration.make_runner(std::move(probed)));

  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<Range> ranges(values.size(), Range{kInfinity, -kInfinity});
  for (size_t sample = 0; sample < calibration.sample_count; ++sample) {
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs, calibration.sample(sample));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, run(inputs));
    for (size_t i = 0; i < values.size(); ++i) {
      if (!Widen(ranges[i], Dequantize(outputs[graph.outputs().size() + i]).values<float>())) {
        return Invalid("%s is infinite or NaN on calibration sample %d; check that sample and the normalisation",
                       Describe(values[i]->producer()), sample + 1);
      }
    }
    if (calibration.on_progress) calibration.on_progress(sample + 1);
  }
  return ranges;
}

}  // namespace kiln

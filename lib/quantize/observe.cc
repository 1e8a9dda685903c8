#include "quantize/observe.h"

#include <algorithm>
#include <cmath>

#include "kiln/base/diagnostic.h"

namespace kiln {

// Flipping all but the sign bit of a negative float makes floats order as integers do, with NaN beyond infinity. An
// integer minimum and maximum vectorise, where those of floats do not.
bool Widen(Range& range, std::span<const float> values) {
  if (values.empty()) return true;
  const auto flip = [](int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); };
  int32_t lowest = INT32_MAX;
  int32_t highest = INT32_MIN;
  for (const float value : values) {
    const int32_t key = flip(std::bit_cast<int32_t>(value));
    lowest = std::min(lowest, key);
    highest = std::max(highest, key);
  }
  const Range seen = {std::bit_cast<float>(flip(lowest)), std::bit_cast<float>(flip(highest))};
  range = Union(range, seen);
  return std::isfinite(seen.min) && std::isfinite(seen.max);
}

StatusOr<std::vector<std::vector<Range>>> ObserveRanges(const Graph& graph, std::span<const Observed> observed,
                                                        const Calibration& calibration) {
  std::vector<const Value*> values;
  std::vector<std::vector<Range>> ranges;
  for (const Observed& one : observed) {
    values.push_back(one.value);
    ranges.emplace_back(one.split().size, one.value->type().element_count() > 0 ? kEmptyRange : kZeroRange);
  }
  if (values.empty()) return ranges;
  if (calibration.samples == nullptr) {
    const Node& node = values[0]->producer();
    const Status error = BadUsage("%s needs a scale, and the model gives it none; give --calibration", Describe(node));
    return Blame(error, node.name, Message(error));
  }
  KILN_ASSIGN_OR_RETURN(const GraphRunner run, Probe(graph, values, calibration));
  const auto visit = [&](size_t i, size_t position, Tensors results) {
    bool finite = true;
    observed[i].ForEachRun(results[i], [&](int64_t channel, std::span<const float> elements) {
      finite &= Widen(ranges[i][channel], elements);
    });
    if (finite) return OkStatus();
    const Node& node = values[i]->producer();
    const Status error =
        Invalid("%s is infinite or NaN on calibration sample %d; check that sample and the normalisation",
                Describe(node), calibration.samples->number(calibration.held_out + position));
    return Blame(error, node.name, Message(error));
  };
  KILN_RETURN_IF_ERROR(Stream(calibration, calibration.sample_count(), run, values.size(), visit));
  return ranges;
}

}  // namespace kiln

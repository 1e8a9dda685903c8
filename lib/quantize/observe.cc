#include "quantize/observe.h"

#include <algorithm>
#include <cmath>

namespace kiln {

// A float's magnitude orders as its bits do, with NaN above infinity, and integers are compared in vectors.
bool Widen(Range& range, std::span<const float> values) {
  int32_t highest = 0;
  int32_t lowest = 0;
  for (const float value : values) {
    const auto bits = std::bit_cast<int32_t>(value);
    highest = std::max(highest, bits);
    lowest = std::max(lowest, bits ^ INT32_MIN);
  }
  const Range seen = {-std::bit_cast<float>(lowest), std::bit_cast<float>(highest)};
  range = Union(range, seen);
  return std::isfinite(seen.min) && std::isfinite(seen.max);
}

StatusOr<std::vector<std::vector<Range>>> ObserveRanges(const Graph& graph, std::span<const Observed> observed,
                                                        const Calibration& calibration) {
  std::vector<const Value*> values;
  std::vector<std::vector<Range>> ranges;
  for (const Observed& one : observed) {
    values.push_back(one.value);
    ranges.emplace_back(one.split().size, kZeroRange);
  }
  if (values.empty()) return ranges;
  if (calibration.samples == nullptr) {
    return BadUsage("%s needs a scale, and the model gives it none; give --calibration",
                    Describe(values[0]->producer()));
  }
  KILN_ASSIGN_OR_RETURN(const GraphRunner run, Probe(graph, values, calibration));
  const auto visit = [&](size_t i, size_t position, Tensors results) {
    bool finite = true;
    observed[i].ForEachRun(results[i], [&](int64_t channel, std::span<const float> elements) {
      finite &= Widen(ranges[i][channel], elements);
    });
    if (finite) return OkStatus();
    return Invalid("%s is infinite or NaN on calibration sample %d; check that sample and the normalisation",
                   Describe(values[i]->producer()), calibration.samples->number(position));
  };
  KILN_RETURN_IF_ERROR(Stream(calibration, calibration.sample_count(), run, values.size(), visit));
  return ranges;
}

}  // namespace kiln

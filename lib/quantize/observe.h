// Min/max calibration: the extremes that values take over the samples.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "kiln/ir/ops/elementwise.h"
#include "quantize/calibration.h"

namespace kiln {

/// A value, whole or as the channels along an axis.
struct Observed {
  const Value* value;
  std::optional<int64_t> axis;

  AxisSplit split() const {
    return axis ? SplitAtAxis(value->shape(), *axis) : AxisSplit{1, 1, value->type().element_count()};
  }

  /// Calls visit(channel, elements) for each run of one channel's elements in a tensor of the value.
  template <class Visit>
  void ForEachRun(const Tensor& tensor, const Visit& visit) const {
    const AxisSplit runs = split();
    for (int64_t run = 0; run < runs.outer * runs.size; ++run) {
      visit(run % runs.size, tensor.values<float>().subspan(run * runs.inner, runs.inner));
    }
  }
};

/// Just zero, which every encoding includes, since padding needs it.
inline constexpr Range kZeroRange = {0, 0};

/// Holds no value, and so is the identity of Union.
inline constexpr Range kEmptyRange = {Range{}.max, Range{}.min};

inline Range Union(Range a, Range b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

/// Widens `range` to hold the values. False if one is not finite.
bool Widen(Range& range, std::span<const float> values);

/// For each of `observed`, the range of each channel.
StatusOr<std::vector<std::vector<Range>>> ObserveRanges(const Graph& graph, std::span<const Observed> observed,
                                                        const Calibration& calibration);

}  // namespace kiln

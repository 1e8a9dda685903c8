// What the CPU target's converters share.
#pragma once

#include <vector>

#include "kernels/params.h"
#include "kiln/ir/converter.h"
#include "kiln/ir/ops.h"

namespace kiln::cpu {

inline constexpr DeviceId kCpu = {"cpu", "cpu"};

inline kernels::Bounds ToBounds(Range range) { return {range.min, range.max}; }

inline kernels::AxisParams ToAxisParams(const Shape& shape, int64_t axis) {
  const AxisSplit split = SplitAtAxis(shape, axis);
  return {Narrow(split.outer), Narrow(split.size), Narrow(split.inner)};
}

/// How one operand is walked: its strides along the axes of the loop nest, and its first element.
struct Walk {
  Shape strides;
  int64_t first = 0;
};

/// Loops over `shape`, with neighbouring axes merged wherever all three walks allow it. An empty walk stays at element
/// 0.
kernels::Loops MakeLoops(const Shape& shape, const Walk& a, const Walk& b, const Walk& out);

/// Patterns for the adapted stage, once maps are NHWC.
std::vector<Pattern> ConvFusionPatterns();

}  // namespace kiln::cpu

// Float weights that are stored in fewer bits, and widened a panel at a time. Widening is exact.
//
// A panel of halves holds, for each step, each channel's 16 bits. A panel of integers holds, for each block of steps,
// each channel's float scale, each channel's uint8 zero, and then for each step each channel's code: a byte, or for
// each two steps one byte whose low half is the first. The last block is as long as the others.
#pragma once

#include <stdint.h>

#include "kernels/common/definition.h"

namespace kiln::kernels {

inline constexpr int kPanelWidth = 16;

KILN_ENUM(WeightFormat, kFloat32, kFloat16, kBFloat16, kUInt8, kUInt4)

struct NarrowWeights {
  WeightFormat format;
  int32_t block;  // The steps that share a scale.
  KILN_FIELDS(format, block)
};

static constexpr bool HasScales(NarrowWeights weights) { return weights.format >= WeightFormat::kUInt8; }
static constexpr bool IsSoundFor(NarrowWeights weights, int64_t steps) {
  return weights.format != WeightFormat::kFloat32 &&
         (!HasScales(weights) || (weights.block >= 1 && weights.block <= steps));
}

inline constexpr int kBlockHeadBytes = (kFloatSize + 1) * kPanelWidth;

static constexpr int64_t BlockBytes(NarrowWeights weights) {
  const int64_t rows = weights.format == WeightFormat::kUInt4 ? PadTo(weights.block, 2) / 2 : weights.block;
  return kBlockHeadBytes + rows * kPanelWidth;
}
static constexpr int64_t PanelBytes(NarrowWeights weights, int64_t steps) {
  if (!HasScales(weights)) return steps * kPanelWidth * 2;
  // A damaged file's operands are counted before it is refused.
  const auto block = Most<int32_t>(weights.block, 1);
  return PadTo(steps, block) / block * BlockBytes(weights);
}

}  // namespace kiln::kernels

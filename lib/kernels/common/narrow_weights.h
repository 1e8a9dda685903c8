// Narrow weights: half-precision or weight-only quantised weights that stay compressed, and are widened to float32 a
// panel at a time. Widening is exact.
//
// A step is one index along the reduction. A panel of 16-bit floats holds, for each step, each channel's weight. A
// panel of integers holds, for each block of steps, each channel's float scale, each channel's uint8 zero point, and
// then for each step each channel's code. Two steps' 4-bit codes share a byte, low half first. The last block is padded
// to full length.
#pragma once

#include <stdint.h>

#include "kernels/common/definition.h"

namespace kiln::kernels {

/// The output channels in a panel of packed weights, on every instruction set.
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
  // This may see a damaged file's parameters, before they are refused.
  const auto block = Most<int32_t>(weights.block, 1);
  return PadTo(steps, block) / block * BlockBytes(weights);
}

}  // namespace kiln::kernels

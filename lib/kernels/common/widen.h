// Widens a panel of narrow weights (narrow_weights.h) to float32. The loops are written to be auto-vectorised.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/narrow_weights.h"

namespace kiln::kernels {

static inline float FloatOfBits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

/// The exponent's bias goes from 15 to 127. A denormal is made normal by adding 2^-14, which is then taken off.
static inline float FromFloat16(uint32_t half) {
  const auto magnitude = static_cast<int32_t>(half & 0x7FFF);
  const uint32_t is_denormal = magnitude < 0x400 ? ~0U : 0, is_special = magnitude >= 0x7C00 ? ~0U : 0;
  const uint32_t exponent = (112U << 23) + (is_denormal & 1U << 23) + (is_special & 112U << 23);
  const float size =
      FloatOfBits((static_cast<uint32_t>(magnitude) << 13) + exponent) - FloatOfBits(is_denormal & 113U << 23);
  uint32_t bits;
  memcpy(&bits, &size, sizeof(bits));
  return FloatOfBits(bits | (half & 0x8000) << 16);
}

static inline void WidenBlock(bool has_nibbles, const uint8_t* block, ptrdiff_t steps, float* __restrict to) {
  float scales[kPanelWidth];
  int32_t zeros[kPanelWidth];
  memcpy(scales, block, sizeof(scales));
  for (int i = 0; i < kPanelWidth; ++i) zeros[i] = block[sizeof(scales) + i];
  const uint8_t* __restrict codes = block + kBlockHeadBytes;
  const auto widen = [&](int shift, int mask) {
    for (int i = 0; i < kPanelWidth; ++i) to[i] = static_cast<float>((codes[i] >> shift & mask) - zeros[i]) * scales[i];
    to += kPanelWidth;
  };
  for (; !has_nibbles && steps > 0; --steps, codes += kPanelWidth) widen(0, UINT8_MAX);
  for (; steps > 1; steps -= 2, codes += kPanelWidth) widen(0, 15), widen(4, 15);
  if (steps > 0) widen(0, 15);
}

/// Whether V has LoadHalves(float16 bits).
template <class V, class = void>
inline constexpr bool kHasLoadHalves = false;
template <class V>
inline constexpr bool kHasLoadHalves<V, decltype(void(&V::LoadHalves))> = true;

/// V may be void, for plain C++.
template <class V>
[[gnu::noinline, gnu::flatten]] void WidenPanel(NarrowWeights weights, const uint8_t* panel, ptrdiff_t steps,
                                                float* __restrict to) {
  const auto* const halves = reinterpret_cast<const uint16_t*>(panel);
  if (weights.format == WeightFormat::kFloat16) {
    if constexpr (kHasLoadHalves<V>) {
      for (ptrdiff_t i = 0; i < steps * kPanelWidth; i += V::kLanes) V::LoadHalves(halves + i).Store(to + i);
    } else {
      for (ptrdiff_t i = 0; i < steps * kPanelWidth; ++i) to[i] = FromFloat16(halves[i]);
    }
  } else if (weights.format == WeightFormat::kBFloat16) {
    for (ptrdiff_t i = 0; i < steps * kPanelWidth; ++i) to[i] = FloatOfBits(uint32_t{halves[i]} << 16);
  } else {
    for (ptrdiff_t first = 0; first < steps; first += weights.block, panel += BlockBytes(weights)) {
      WidenBlock(weights.format == WeightFormat::kUInt4, panel, Least<ptrdiff_t>(weights.block, steps - first),
                 to + first * kPanelWidth);
    }
  }
}

}  // namespace kiln::kernels

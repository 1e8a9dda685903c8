// Plain C++ for any 32-bit processor with a multiplier.
//
// SIMD within a register (SWAR): one multiplication serves two pixels. Their inputs, from -128 to 127, lie in the
// halves of a word, and the sum of two products with a weight still fits 16 bits. Adding kLaneBias makes both halves
// unsigned, so neither borrows from the other. One accumulator sums the high halves and another the whole words, from
// which the low halves' sum follows.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/words.h"
#include "kernels/cores/core.h"

namespace kiln::kernels {

inline constexpr uint32_t kLaneBias = 0x7FFF7FFF;

/// The words of kPairs pairs of pixels lie side by side, for each step along the depth.
template <int kPairs>
void ArrangePair(const uint8_t* a, const uint8_t* b, ptrdiff_t depth, int pair, void* panel) {
  uint32_t* to = static_cast<uint32_t*>(panel) + pair / kPairs * kPairs * depth + pair % kPairs;
  for (const uint8_t* const end = a + depth; a != end; a += 4, b += 4, to += 4 * kPairs) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) to[i * kPairs] = a[i] + (uint32_t{b[i]} << 16) - 0x00800080U;
  }
}

/// The micro-kernel, for the first kUsed of the kPairs pairs that lie side by side.
template <int kPairs, int kUsed, int kChannels>
void MultiplyPairs(const uint32_t* inputs, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
  uint32_t whole[kUsed * kChannels], high[kUsed * kChannels];
  const uint32_t start = 0U - static_cast<uint32_t>(depth / 2) * (kLaneBias >> 16);
#pragma GCC unroll 8
  for (int i = 0; i < kUsed * kChannels; ++i) whole[i] = start + (start << 16), high[i] = start;
  const int8_t* const end = weights + depth * kChannels;
  do {
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kChannels; ++i) {
      const uint32_t* const x = inputs + i / kChannels * 2 * kPairs;
      const auto first = static_cast<uint32_t>(int32_t{weights[2 * i]});
      const auto second = static_cast<uint32_t>(int32_t{weights[2 * i + 1]});
#pragma GCC unroll 2
      for (int pair = 0; pair < kUsed; ++pair) {
        const int sum = pair * kChannels + i % kChannels;
        uint32_t lanes = kLaneBias + x[pair] * first;
        OptimizerBarrier(lanes);
        lanes += x[kPairs + pair] * second;
        whole[sum] += lanes;
        high[sum] += lanes >> 16;
        OptimizerBarrier(whole[sum]), OptimizerBarrier(high[sum]);
      }
    }
    inputs += 4 * kPairs;
    weights += 4 * kChannels;
  } while (weights != end);
#pragma GCC unroll 8
  for (int i = 0; i < kUsed * kChannels; ++i) {
    int32_t* const to = sums + i / kChannels * 2 * kChannels + i % kChannels;
    to[0] = static_cast<int32_t>(whole[i] - (high[i] << 16));
    to[kChannels] = static_cast<int32_t>(high[i]);
  }
}

template <int kChannels>
void MultiplyLonePixel(const uint8_t* window, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
  uint32_t totals[kChannels];
#pragma GCC unroll 16
  for (uint32_t& total : totals) total = 0;
  const uint8_t* const end = window + depth;
  do {
#pragma GCC unroll 64
    for (int i = 0; i < 4 * kChannels; ++i) {
      uint32_t& total = totals[i / 2 % kChannels];
      total += static_cast<uint32_t>(window[i / (2 * kChannels) * 2 + i % 2] * weights[i]);
      OptimizerBarrier(total);
    }
    window += 4;
    weights += 4 * kChannels;
  } while (window != end);
#pragma GCC unroll 16
  for (int i = 0; i < kChannels; ++i) sums[i] = static_cast<int32_t>(totals[i]);
}

/// The depthwise loop. Sums has the accumulators of kPatchChannels channels, and Store(sums). Its Add<kTaps>(inputs,
/// weights) takes neighbouring taps, and moves `weights` past them.
template <class Sums, bool kIs3x3>
void SumWindows(const uint8_t* patch, Grid outputs, Grid taps, const int16_t* weights, int32_t* sums) {
  do {
    const uint8_t* corner = patch;
    const int32_t* const end = sums + outputs.columns * kPatchChannels;
    do {
      Sums totals;
      const int16_t* weight = weights;
      if constexpr (kIs3x3) {
#pragma GCC unroll 3
        for (int row = 0; row < 3; ++row) totals.template Add<3>(corner + row * taps.row_step, weight);
      } else {
        const uint8_t* row = corner;
        const int16_t* const last = weights + taps.rows * taps.columns * kPatchChannels;
        do {
          const uint8_t* at = row;
          const int16_t* const row_end = weight + taps.columns * kPatchChannels;
          do {
            totals.template Add<1>(at, weight);
            at += taps.column_step;
          } while (weight != row_end);
          row += taps.row_step;
        } while (weight != last);
      }
      totals.Store(sums);
      corner += outputs.column_step;
    } while ((sums += kPatchChannels) != end);
    patch += outputs.row_step;
  } while (--outputs.rows > 0);
}

/// One channel of a 3x3 window, whose weights stay in registers if there are enough.
struct Filter3x3 {
  explicit Filter3x3(const int16_t* weights) {
#pragma GCC unroll 9
    for (int tap = 0; tap < 9; ++tap) weight[tap] = weights[tap * kPatchChannels];
  }

  int32_t TimesRow(int row, const uint8_t* inputs) const {
    return inputs[0] * weight[3 * row] + inputs[kPatchChannels] * weight[3 * row + 1] +
           inputs[2 * kPatchChannels] * weight[3 * row + 2];
  }

  void Convolve(const uint8_t* patch, Grid outputs, ptrdiff_t below, int32_t* sums) const {
    do {
      const uint8_t* corner = patch;
      const int32_t* const end = sums + outputs.columns * kPatchChannels;
      do {
        *sums = TimesRow(0, corner) + TimesRow(1, corner + below) + TimesRow(2, corner + 2 * below);
        corner += outputs.column_step;
      } while ((sums += kPatchChannels) != end);
      patch += outputs.row_step;
    } while (--outputs.rows > 0);
  }

  /// For a vertical stride of 1. It goes down each column, so a row of inputs is loaded once for its three outputs.
  void Slide(const uint8_t* patch, Grid outputs, int32_t* sums) const {
    const ptrdiff_t next = ptrdiff_t{outputs.columns} * kPatchChannels;
    const int32_t* const last = sums + next;
    do {
      const uint8_t* row = patch + outputs.row_step;
      int32_t two_rows = TimesRow(0, patch) + TimesRow(1, row), one_row = TimesRow(0, row);
      int32_t* to = sums;
      for (int left = outputs.rows; left > 0; --left, to += next) {
        row += outputs.row_step;
        const int32_t whole = two_rows + TimesRow(2, row);
        two_rows = one_row + TimesRow(1, row);
        one_row = TimesRow(0, row);
        *to = whole;
      }
      patch += outputs.column_step;
    } while ((sums += kPatchChannels) != last);
  }

  int32_t weight[9];
};

/// floor(a * b / 2^32) + c, where b is not negative.
[[gnu::always_inline]] static inline int32_t HighProduct(int32_t a, int32_t b, int32_t c) {
#if defined(__thumb__) && __ARM_ARCH_ISA_THUMB == 1  // Its multiplier gives only the low word.
  const uint32_t a_low = a & 0xFFFF, b_low = b & 0xFFFF;
  const int32_t a_high = a >> 16, b_high = b >> 16;
  const uint32_t first = a_low * static_cast<uint32_t>(b_high) + (a_low * b_low >> 16);
  const int32_t second = a_high * static_cast<int32_t>(b_low) + static_cast<int32_t>(first & 0xFFFF);
  return a_high * b_high + static_cast<int32_t>(first >> 16) + (second >> 16) + c;
#elif defined(__arm__) && defined(__ARM_FEATURE_DSP) && defined(__GNUC__)
  __asm__("smmla %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  return a;
#else
  return static_cast<int32_t>(int64_t{a} * b >> 32) + c;
#endif
}

struct Plain {
  CoreKind kind;

  KILN_HOT static void Arrange(const uint8_t* a, const uint8_t* b, ptrdiff_t depth, int pair, void* panel) {
    ArrangePair<1>(a, b, depth, pair, panel);
  }

  KILN_HOT static void Multiply(const void* panel, int pixels, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    for (const auto* pair = static_cast<const uint32_t*>(panel); pixels > 0; pixels -= 2, pair += depth, sums += 4)
      MultiplyPairs<1, 1, 2>(pair, weights, depth, sums);
  }

  KILN_HOT static void MultiplyOne(const uint8_t* window, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    MultiplyLonePixel<4>(window, weights, depth, sums);
  }

  KILN_HOT static void Depthwise(const uint8_t* patch, const Grid& outputs, const Grid& taps, const int16_t* weights,
                                 int32_t* sums) {
    SumWindows<ChannelSums, false>(patch, outputs, taps, weights, sums);
  }

  KILN_HOT static void Depthwise3x3(const uint8_t* patch, const Grid& outputs, const Grid& taps, const int16_t* weights,
                                    int32_t* sums) {
    for (int channel = 0; channel < kPatchChannels; ++channel)
      Filter3x3(weights + channel).Convolve(patch + channel, outputs, taps.row_step, sums + channel);
  }

  KILN_HOT static void StoreRectified(const Requantizer& table, const SumBlock& block) {
    StoreSums<true>(table, block);
  }
  KILN_HOT static void StoreNarrow(const Requantizer& table, const SumBlock& block) { StoreSums<false>(table, block); }
  KILN_HOT static void StoreWide(const Requantizer& table, const SumBlock& block) {
    for (ptrdiff_t pixel = 0; pixel < block.pixels; ++pixel) {
      for (int i = 0; i < block.channels; ++i) {
        const int32_t result = table.Apply(block.sums[pixel * block.width + i], block.column + i);
        block.output[pixel * block.step + i] = static_cast<uint8_t>(block.range.Store(result));
      }
    }
  }

  [[gnu::always_inline]] static void Copy(uint8_t* to, const uint8_t* from, ptrdiff_t count, bool are_words) {
    if (are_words) return CopyWords(to, from, count);
#pragma GCC unroll 4
    for (ptrdiff_t i = 0; i < count; ++i) to[i] = from[i];
  }

  KILN_HOT static void Maximum(const uint8_t* from, const Grid& taps, int channels, uint8_t* to) {
    const Grid grid = taps;
    for (const uint8_t* const end = to + channels; to != end; ++from) {
      unsigned largest = 0;
      for (ptrdiff_t row = 0; row < grid.rows; ++row) {
        for (ptrdiff_t i = 0; i < grid.columns; ++i)
          largest = Most<unsigned>(largest, from[row * grid.row_step + i * grid.column_step]);
      }
      *to++ = static_cast<uint8_t>(largest);
    }
  }

  using Scalar = Plain;
  using Ints = int32_t;
  static constexpr int kLanes = 1;
  [[gnu::always_inline]] static Ints Load(const uint8_t* from) { return *from; }
  [[gnu::always_inline]] static Ints Splat(int32_t x) { return x; }
  [[gnu::always_inline]] static void Store(uint8_t* to, Ints x, StoredRange range) {
    *to = static_cast<uint8_t>(range.Store(x));
  }
  [[gnu::always_inline]] static Ints Scale(Ints x, Multiplier multiplier, int bits) {
    const int left = Most<int>(multiplier.shift, 0), right = Most<int>(-multiplier.shift, 0);
    if (bits + left > 29 || right > 29 || multiplier.value < 0) return Rescale(x, multiplier);
    const int32_t rounding = 1 + (right > 0 ? (1 << right) + 2 * (x >> 31) : 0);
    if (multiplier.value == 1 << 30) return (x * (1 << left) + rounding) >> (right + 1);
    return HighProduct(x * (4 << left), multiplier.value, rounding) >> (right + 1);
  }

 private:
  struct ChannelSums {
    template <int kTaps>
    void Add(const uint8_t* inputs, const int16_t*& weights) {
      static_assert(kTaps == 1);
#pragma GCC unroll 4
      for (int i = 0; i < kPatchChannels; ++i)
        OptimizerBarrier(totals[i] += static_cast<uint32_t>(inputs[i] * weights[i]));
      weights += kPatchChannels;
    }
    void Store(int32_t* sums) const {
#pragma GCC unroll 4
      for (int i = 0; i < kPatchChannels; ++i) sums[i] = static_cast<int32_t>(totals[i]);
    }
    uint32_t totals[kPatchChannels] = {0, 0, 0, 0};
  };

  // A channel's constants, for accumulators in SumRange::kNarrow.
  struct NarrowChannel {
    NarrowChannel(int32_t bias, int32_t its_value, int its_shift)
        : bias_times_4(4 * static_cast<uint32_t>(bias)),
          value(its_value),
          shift(1 - its_shift),
          rounding(1 + (1 << -its_shift)) {}

    template <bool kRectified>
    uint8_t ByteOf(int32_t sum, StoredRange range) const {
      const auto x = static_cast<int32_t>(4 * static_cast<uint32_t>(sum) + bias_times_4);
      if constexpr (!kRectified)
        return static_cast<uint8_t>(range.Store(HighProduct(x, value, rounding + 2 * (x >> 31)) >> shift));
#ifndef __ARM_FEATURE_SAT  // With it, USAT does both comparisons.
      return x <= 0 ? 0 : static_cast<uint8_t>(Least<int32_t>(HighProduct(x, value, rounding) >> shift, UINT8_MAX));
#else
      return static_cast<uint8_t>(
          Least<int32_t>(Most<int32_t>(HighProduct(x, value, rounding) >> shift, 0), UINT8_MAX));
#endif
    }

    uint32_t bias_times_4;
    int32_t value, shift, rounding;
  };

  // A channel at a time, so that its constants stay in registers.
  template <bool kRectified>
  static void StoreSums(const Requantizer& table, const SumBlock& block) {
    const int32_t *bias = table.biases + block.column, *value = table.values + block.column, *sums = block.sums;
    const int8_t* shift = table.shifts + block.column;
    const StoredRange range = block.range;
    uint8_t *output = block.output, *const last = output + block.channels;
    if (block.pixels == 1) {
      do {
        *output = NarrowChannel(*bias++, *value++, *shift++).ByteOf<kRectified>(*sums++, range);
      } while (++output != last);
      return;
    }
    const ptrdiff_t width = block.width, step = block.step, length = block.pixels * width;
    do {
      const NarrowChannel channel(*bias++, *value++, *shift++);
      const int32_t *sum = sums, *const end = sums++ + length;
      uint8_t* to = output;
      do {
        *to = channel.ByteOf<kRectified>(*sum, range);
        to += step;
      } while ((sum += width) != end);
    } while (++output != last);
  }
};

}  // namespace kiln::kernels

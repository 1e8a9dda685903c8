// Runs the packing of any core on any processor, so that a desktop can evaluate and test a model before it is flashed.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/cores/plain.h"

namespace kiln::kernels {

/// sums[pixel][channel], for windows that lie one after another.
[[gnu::noinline]] static void MultiplyWindows(const Tile& tile, const uint8_t* windows, int pixels,
                                              const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
  constexpr ptrdiff_t kChunk = 128;
  const int steps = tile.steps, offset = tile.input_offset;
  memset(sums, 0, sizeof(int32_t) * pixels * tile.channels);
  for (ptrdiff_t first = 0; first < depth; first += kChunk) {
    const ptrdiff_t count = Least(depth - first, kChunk);
    for (ptrdiff_t channel = 0; channel < tile.channels; ++channel) {
      int16_t filter[kChunk];
      const int8_t* from = weights + first * tile.channels + channel * steps;
      for (ptrdiff_t i = 0; i < count; i += 2) {
        const int8_t* const two = from + (i & -steps) * tile.channels + (i & (steps - 1));
        filter[i] = int16_t{two[0]}, filter[i + 1] = int16_t{two[1]};
      }
      for (ptrdiff_t pixel = 0; pixel < pixels; ++pixel) {
        const uint8_t* const inputs = windows + pixel * depth + first;
        int32_t total = 0;
        for (ptrdiff_t i = 0; i < count; ++i) total += static_cast<int16_t>(inputs[i] - offset) * filter[i];
        sums[pixel * tile.channels + channel] += total;
      }
    }
  }
}

/// It assumes nothing about the accumulators' range, and so is safe with any constants.
struct Reference : Plain {
  static void Arrange(const uint8_t* a, const uint8_t* b, ptrdiff_t depth, int pair, void* panel) {
    memcpy(static_cast<uint8_t*>(panel) + 2 * depth * pair, a, depth);
    memcpy(static_cast<uint8_t*>(panel) + 2 * depth * pair + depth, b, depth);
  }
  // NOLINTBEGIN(readability-identifier-naming): these are functions.
  [[maybe_unused]] static constexpr auto& Depthwise3x3 = Depthwise;
  [[maybe_unused]] static constexpr auto& StoreRectified = StoreWide;
  [[maybe_unused]] static constexpr auto& StoreNarrow = StoreWide;
  // NOLINTEND(readability-identifier-naming)
  static void Copy(uint8_t* to, const uint8_t* from, ptrdiff_t count, bool /*are_words*/) { memcpy(to, from, count); }
  using Scalar = Reference;
  static Ints Scale(Ints x, Multiplier multiplier, int /*bits*/) { return Rescale(x, multiplier); }

  void Multiply(const void* panel, int pixels, const int8_t* weights, ptrdiff_t depth, int32_t* sums) const {
    MultiplyWindows(TraitsOf(kind).tile, static_cast<const uint8_t*>(panel), pixels, weights, depth, sums);
  }
  void MultiplyOne(const uint8_t* window, const int8_t* weights, ptrdiff_t depth, int32_t* sums) const {
    MultiplyWindows(TraitsOf(kind).lone_tile, window, 1, weights, depth, sums);
  }
};

}  // namespace kiln::kernels

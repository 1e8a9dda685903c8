// RV32IM: plain C++ with larger tiles, for its 31 registers.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/cores/plain.h"

namespace kiln::kernels {

struct RiscV : Plain {
  KILN_HOT static void Arrange(const uint8_t* a, const uint8_t* b, ptrdiff_t depth, int pair, void* panel) {
    ArrangePair<2>(a, b, depth, pair, panel);
  }

  KILN_HOT static void Multiply(const void* panel, int pixels, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    const auto* pairs = static_cast<const uint32_t*>(panel);
    for (; pixels > 2; pixels -= 4, pairs += 2 * depth, sums += 16) MultiplyPairs<2, 2, 4>(pairs, weights, depth, sums);
    if (pixels > 0) MultiplyPairs<2, 1, 4>(pairs, weights, depth, sums);
  }

  KILN_HOT static void MultiplyOne(const uint8_t* window, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    MultiplyLonePixel<16>(window, weights, depth, sums);
  }

  /// A channel at a time, with its nine weights in registers.
  KILN_HOT static void Depthwise3x3(const uint8_t* patch, const Grid& outputs, const Grid& taps, const int16_t* weights,
                                    int32_t* sums) {
    const Grid grid = outputs;
    const ptrdiff_t below = taps.row_step;
    for (int channel = 0; channel < kPatchChannels; ++channel) {
      int32_t filter[9];
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) filter[tap] = weights[tap * kPatchChannels + channel];
      int32_t* to = sums + channel;
      for (ptrdiff_t y = 0; y < grid.rows; ++y) {
        const uint8_t* corner = patch + y * grid.row_step + channel;
        const int32_t* const end = to + grid.columns * kPatchChannels;
        do {
          int32_t total = 0;
#pragma GCC unroll 9
          for (int tap = 0; tap < 9; ++tap) total += corner[tap / 3 * below + tap % 3 * kPatchChannels] * filter[tap];
          *to = total;
          corner += grid.column_step;
        } while ((to += kPatchChannels) != end);
      }
    }
  }
};

using Core = RiscV;

}  // namespace kiln::kernels

// RoIAlign: pools bilinear samples in the bins of each region of interest, which is left, top, width and height.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/common/definition.h"

namespace kiln::kernels {

struct RoiAlign {
  static constexpr const char* kName = "roi_align";
  static constexpr const char* kFailure = "a region names no map, is far larger than its map, or is not a number";
  static constexpr int kMostSamples = 1024;
  int32_t maps, height, width, channels, count, bins_y, bins_x;
  int32_t samples;  // Along a side of a bin, or 0 for one to each pixel of its length.
  bool takes_max;
  KILN_FIELDS(maps, height, width, channels, count, bins_y, bins_x, samples, takes_max)

  template <class List>
  void Operands(List& list) const {
    list.Table("input", kFloatSize, maps, height, width, channels);
    list.Input("regions", kFloatSize, count, 4);
    list.Input("numbers", kInt64Size, count);
    list.Output("output", kFloatSize, count, bins_y, bins_x, channels);
  }
  bool IsSound() const {
    return AtLeast(1, maps, height, width, channels, count, bins_y, bins_x) && Within(0, kMostSamples, samples);
  }

  /// One side of a bin. Terms 2i and 2i + 1 are the neighbours of its sample i.
  struct Side {
    float start, length;
    int samples, size;

    float Weight(int term, ptrdiff_t& pixel) const {
      const int sample = term / 2;
      const float at = start + (static_cast<float>(sample) + 0.5F) * length / static_cast<float>(samples);
      pixel = 0;
      if (!(at >= -1 && at <= static_cast<float>(size))) return 0;
      const float inside = Most(Least(at, static_cast<float>(size - 1)), 0.0F), low = floorf(inside);
      pixel = Least<ptrdiff_t>(static_cast<ptrdiff_t>(low) + term % 2, size - 1);
      return term % 2 == 1 ? inside - low : 1 - (inside - low);
    }
  };

  bool Run(const float* input, const float* regions, const int64_t* map_indices, float* output) const {
    const auto samples_in = [&](float side) {
      return samples > 0 ? static_cast<float>(samples) : Most(ceilf(side), 0.0F);
    };
    for (int i = 0; i < count; ++i, regions += 4) {
      const float across = regions[2] / static_cast<float>(bins_x), down = regions[3] / static_cast<float>(bins_y);
      const bool is_sane = samples_in(across) <= kMostSamples && samples_in(down) <= kMostSamples;
      if (!is_sane || map_indices[i] < 0 || map_indices[i] >= maps) return false;
      for (int row = 0; row < bins_y; ++row) {
        const Side y = {regions[1] + static_cast<float>(row) * down, down, static_cast<int>(samples_in(down)), height};
        for (int column = 0; column < bins_x; ++column, output += channels) {
          const Side x = {regions[0] + static_cast<float>(column) * across, across,
                          static_cast<int>(samples_in(across)), width};
          PoolBin(input + map_indices[i] * height * width * channels, y, x, output);
        }
      }
    }
    return true;
  }

  void PoolBin(const float* map, const Side& y, const Side& x, float* output) const {
    const int total = y.samples * x.samples;
    for (int c = 0; c < channels; ++c) output[c] = takes_max && total > 0 ? -INFINITY : 0;
    for (int i = 0; i < 2 * y.samples; ++i) {
      ptrdiff_t row = 0, column = 0;
      const float row_weight = y.Weight(i, row) / static_cast<float>(takes_max ? 1 : total);
      for (int j = 0; j < 2 * x.samples; ++j) {
        const float weight = row_weight * x.Weight(j, column);
        const float* pixel = map + (row * width + column) * channels;
        if (takes_max) {
          for (int c = 0; c < channels; ++c) output[c] = Most(output[c], weight * pixel[c]);
        } else {
          for (int c = 0; c < channels; ++c) output[c] += weight * pixel[c];
        }
      }
    }
  }
};

}  // namespace kiln::kernels

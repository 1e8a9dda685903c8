// Pooling, reduction and softmax.
#pragma once

#include <cmath>
#include <cstddef>

#include "kernels/vector.h"
#include "kernels/window.h"

namespace kiln::kernels {

template <class V>
void Pool(const PoolParams& params, const float* input, float* output) {
  const WindowParams& window = params.window;
  const std::ptrdiff_t channels = params.channels;
  const std::ptrdiff_t row_step = channels * window.x.input * window.y.dilation;
  const std::ptrdiff_t column_step = channels * window.x.dilation;
  const bool mean = params.mean != 0;

  for (int image = 0; image < window.batch; ++image) {
    ForEachRectangle<V>(window, [&](const Rectangle& rectangle) {
      const int rows = rectangle.y.taps.count;
      const int columns = rectangle.x.taps.count;
      const V scale = V::Splat(mean ? 1 / (static_cast<float>(rows) * static_cast<float>(columns)) : 1);
      ForEachTile<V, 1>(window, rectangle, channels, channels, [&](const Tile<1>& pixel, int) {
        ForEachVector<V>(channels, [&](std::ptrdiff_t c, auto lanes) {
          V total = V::Splat(mean ? 0 : -INFINITY);
          for (int ky = 0; ky < rows; ++ky) {
            for (int kx = 0; kx < columns; ++kx) {
              const V x = lanes.Load(input + pixel.input[0] + ky * row_step + kx * column_step + c);
              total = mean ? x + total : V::Max(x, total);
            }
          }
          lanes.Store(output + pixel.output[0] + c, total * scale);
        });
      });
    });
    input += channels * window.y.input * window.x.input;
    output += channels * window.y.output * window.x.output;
  }
}

template <class V>
void Reduce(const ReduceParams& params, const float* input, float* output) {
  const Loops& loops = params.loops;
  const bool max = params.max != 0;
  const V start = V::Splat(max ? -INFINITY : 0);
  const auto combine = [max](V x, V total) { return max ? V::Max(x, total) : x + total; };
  ForEachVector<V>(params.output_count, [&](std::ptrdiff_t i, auto lanes) { lanes.Store(output + i, start); });

  ForEachOuterIndex<V>(loops, 1, [&](std::ptrdiff_t from, std::ptrdiff_t, std::ptrdiff_t to) {
    if (loops.stride[Loops::kOut][0] != 0) {
      return ForEachVector<V>(loops.size[0], [&](std::ptrdiff_t i, auto lanes) {
        lanes.Store(output + to + i, combine(lanes.Load(input + from + i), lanes.Load(output + to + i)));
      });
    }
    // The innermost axis is reduced: one total for each lane, and then across the lanes.
    float totals[V::kLanes];
    start.Store(totals);
    ForEachVector<V>(loops.size[0], [&](std::ptrdiff_t i, auto lanes) {
      lanes.Store(totals, combine(lanes.Load(input + from + i), V::Load(totals)));
    });
    for (const float x : totals) output[to] = max ? (x > output[to] ? x : output[to]) : x + output[to];
  });

  const V scale = V::Splat(params.scale);
  ForEachVector<V>(params.output_count,
                   [&](std::ptrdiff_t i, auto lanes) { lanes.Store(output + i, lanes.Load(output + i) * scale); });
}

/// May run in place.
template <class V>
void Softmax(const AxisParams& params, const float* input, float* output) {
  const std::ptrdiff_t step = params.inner;
  const std::ptrdiff_t length = step * params.size;
  for (std::ptrdiff_t outer = 0; outer < params.outer; ++outer) {
    for (std::ptrdiff_t first = outer * length; first < outer * length + step; ++first) {
      float largest = -INFINITY;
      float sum = 0;
      for (std::ptrdiff_t i = first; i < first + length; i += step) largest = input[i] > largest ? input[i] : largest;
      for (std::ptrdiff_t i = first; i < first + length; i += step) {
        output[i] = expf(input[i] - largest);
        sum += output[i];
      }
      for (std::ptrdiff_t i = first; i < first + length; i += step) output[i] /= sum;
    }
  }
}

}  // namespace kiln::kernels

// Max and average pooling, of floats or quantised bytes.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/common/pool_params.h"
#include "kernels/common/vector.h"
#include "kernels/common/window.h"

namespace kiln::kernels {

/// Blocked summation, for a window so large that one float accumulator would lose precision.
template <class V, class Tap>
V SumOfWindow(int height, int width, const Tap& tap) {
  const auto add = [](V a, V b) { return a + b; };
  return TotalInBlocks(height, 1, V::Splat(0), add, [&](ptrdiff_t y, ptrdiff_t) {
    return TotalInBlocks(width, 1, V::Splat(0), add, [&](ptrdiff_t x, ptrdiff_t) { return tap(y, x); });
  });
}

template <class V, bool kMean, class Storage, class T>
void PoolIn(Storage from, Storage to, const PoolParams& params, const T* input, T* output, Interval rows) {
  const WindowParams& window = params.window;
  const ptrdiff_t channels = params.channels;
  const ptrdiff_t row_step = channels * window.x.input * window.y.dilation;
  const ptrdiff_t column_step = channels * window.x.dilation;
  ForEachRectangle<V>(window, rows, [&](const Rectangle rectangle) {
    const int height = rectangle.y.taps.count;
    const int width = rectangle.x.taps.count;
    const V count = V::Splat(static_cast<float>(height) * static_cast<float>(width));
    for (int y = rectangle.y.begin; y < rectangle.y.end; ++y) {
      for (int x = rectangle.x.begin; x < rectangle.x.end; ++x) {
        const ptrdiff_t first =
            (FirstTap<V>(window.y, y, rectangle.y.taps) * window.x.input + FirstTap<V>(window.x, x, rectangle.x.taps)) *
            channels;
        T* const out = output + (ptrdiff_t{y - rows.begin} * window.x.output + x) * channels;
        ForEachVector<V>(channels, [&](ptrdiff_t c, auto lanes) {
          const auto tap = [&](ptrdiff_t ky, ptrdiff_t kx) {
            return from.Load(input + (first + ky * row_step + kx * column_step + c), lanes);
          };
          V total = V::Splat(kMean ? 0 : -INFINITY);
          if (kMean && ptrdiff_t{height} * width > 1024) {
            total = SumOfWindow<V>(height, width, tap);
          } else {
            for (int ky = 0; ky < height; ++ky) {
              for (int kx = 0; kx < width; ++kx) total = kMean ? tap(ky, kx) + total : V::Max(tap(ky, kx), total);
            }
          }
          to.Store(out + c, kMean ? total / count : total, lanes);
        });
      }
    }
  });
}

template <class V, class Storage, class T>
void PoolImages(Storage from, Storage to, const PoolParams& params, const T* input, T* output, Interval all_rows) {
  const WindowParams& window = params.window;
  ForEachImage(all_rows, window.y.output, [&](ptrdiff_t image, Interval rows) {
    const T* const map = input + image * window.y.input * window.x.input * params.channels;
    T* const first = output + (image * window.y.output + rows.begin) * window.x.output * params.channels;
    params.mean ? PoolIn<V, true>(from, to, params, map, first, rows)
                : PoolIn<V, false>(from, to, params, map, first, rows);
  });
}

}  // namespace kiln::kernels

// The walk that convolution and pooling share. The output is cut into rectangles whose pixels all have the same taps
// inside the map: the interior, the edges and the corners. Inner loops then need no bounds test, padding is never
// stored or multiplied, and a tile of pixels may run on from one row to the next.
#pragma once

#include <cstddef>

#include "kernels/params.h"

namespace kiln::kernels {

/// The taps along one axis that lie inside the map.
struct Taps {
  int first, count;
};

/// Up to kRows output pixels with the same taps. The offsets are of each one's first tap and of its result.
template <int kRows>
struct Tile {
  Taps y, x;
  std::ptrdiff_t input[kRows];
  std::ptrdiff_t output[kRows];
};

template <class V>
Taps TapsOf(const WindowAxis& axis, int output) {
  const int start = output * axis.stride - axis.pad_before;
  const int first = start < 0 ? (axis.dilation - 1 - start) / axis.dilation : 0;
  const int reach = start < axis.input ? (axis.input - start + axis.dilation - 1) / axis.dilation : 0;
  const int end = reach < axis.size ? reach : axis.size;
  return first < end ? Taps{first, end - first} : Taps{0, 0};
}

/// The end of the run of outputs from `begin` that have `taps`.
template <class V>
int EndOfRun(const WindowAxis& axis, int begin, Taps taps) {
  if (taps.count == axis.size) {
    const int end = (axis.input - 1 + axis.pad_before - (axis.size - 1) * axis.dilation) / axis.stride + 1;
    return end < axis.output ? end : axis.output;
  }
  int end = begin + 1;
  for (; end < axis.output; ++end) {
    const Taps next = TapsOf<V>(axis, end);
    if (next.first != taps.first || next.count != taps.count) break;
  }
  return end;
}

/// Calls body(tile, rows) to cover one image, where rows is kRows except in a rectangle's last tile.
template <class V, int kRows, class Body>
void ForEachTile(const WindowParams& window, std::ptrdiff_t input_channels, std::ptrdiff_t output_channels,
                 const Body& body) {
  const WindowAxis& wy = window.y;
  const WindowAxis& wx = window.x;
  Tile<kRows> tile{};
  for (int top = 0, bottom = 0; top < wy.output; top = bottom) {
    tile.y = TapsOf<V>(wy, top);
    bottom = EndOfRun<V>(wy, top, tile.y);
    for (int left = 0, right = 0; left < wx.output; left = right) {
      tile.x = TapsOf<V>(wx, left);
      right = EndOfRun<V>(wx, left, tile.x);
      // A window that lies wholly in the padding reads nothing, but its offset must still be inside the map.
      const std::ptrdiff_t pixel = tile.y.count == 0 || tile.x.count == 0 ? 0 : input_channels;

      int rows = 0;
      for (std::ptrdiff_t y = top; y < bottom; ++y) {
        const std::ptrdiff_t input_y = y * wy.stride - wy.pad_before + std::ptrdiff_t{tile.y.first} * wy.dilation;
        const std::ptrdiff_t input_x =
            std::ptrdiff_t{left} * wx.stride - wx.pad_before + std::ptrdiff_t{tile.x.first} * wx.dilation;
        std::ptrdiff_t input = (input_y * wx.input + input_x) * pixel;
        std::ptrdiff_t output = (y * wx.output + left) * output_channels;
        for (int x = left; x < right; ++x, input += wx.stride * pixel, output += output_channels) {
          tile.input[rows] = input;
          tile.output[rows] = output;
          if (++rows == kRows) {
            body(tile, kRows);
            rows = 0;
          }
        }
      }
      if (rows > 0) body(tile, rows);
    }
  }
}

}  // namespace kiln::kernels

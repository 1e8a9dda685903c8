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

/// Neighbouring outputs along one axis that have the same taps.
struct Span {
  int begin, end;
  Taps taps;
};

struct Rectangle {
  Span y, x;
};

/// Up to kRows pixels of a rectangle: the offsets of each one's first tap, and of its result.
template <int kRows>
struct Tile {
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

/// The longest span from `begin`.
template <class V>
Span SpanFrom(const WindowAxis& axis, int begin) {
  const Taps taps = TapsOf<V>(axis, begin);
  if (taps.count == axis.size) {
    const int end = (axis.input - 1 + axis.pad_before - (axis.size - 1) * axis.dilation) / axis.stride + 1;
    return {begin, end < axis.output ? end : axis.output, taps};
  }
  int end = begin + 1;
  for (; end < axis.output; ++end) {
    const Taps next = TapsOf<V>(axis, end);
    if (next.first != taps.first || next.count != taps.count) break;
  }
  return {begin, end, taps};
}

template <class V, class Body>
void ForEachRectangle(const WindowParams& window, const Body& body) {
  for (Span y{}; y.end < window.y.output;) {
    y = SpanFrom<V>(window.y, y.end);
    for (Span x{}; x.end < window.x.output;) {
      x = SpanFrom<V>(window.x, x.end);
      body(Rectangle{y, x});
    }
  }
}

/// Calls body(tile, rows) to cover a rectangle, where rows is kRows for all but the last tile.
template <class V, int kRows, class Body>
void ForEachTile(const WindowParams& window, const Rectangle& rectangle, std::ptrdiff_t input_channels,
                 std::ptrdiff_t output_channels, const Body& body) {
  const auto first_tap = [](const WindowAxis& axis, std::ptrdiff_t output, Taps taps) {
    return output * axis.stride - axis.pad_before + std::ptrdiff_t{taps.first} * axis.dilation;
  };
  // A window that lies wholly in the padding reads nothing, but its offset must still be inside the map.
  const std::ptrdiff_t pixel = rectangle.y.taps.count == 0 || rectangle.x.taps.count == 0 ? 0 : input_channels;
  const std::ptrdiff_t step = window.x.stride * pixel;
  const std::ptrdiff_t left = first_tap(window.x, rectangle.x.begin, rectangle.x.taps);

  Tile<kRows> tile{};
  int rows = 0;
  for (std::ptrdiff_t y = rectangle.y.begin; y < rectangle.y.end; ++y) {
    std::ptrdiff_t input = (first_tap(window.y, y, rectangle.y.taps) * window.x.input + left) * pixel;
    std::ptrdiff_t output = (y * window.x.output + rectangle.x.begin) * output_channels;
    for (int x = rectangle.x.begin; x < rectangle.x.end; ++x, input += step, output += output_channels) {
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

}  // namespace kiln::kernels

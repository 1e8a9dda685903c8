// How convolution and pooling handle padding. The output is cut into rectangles whose pixels all have the same taps
// (kernel positions) inside the feature map: the interior, the edges and the corners. Inner loops then need no bounds
// test, padding is never stored or multiplied, and a register tile may run on from one row to the next.
#pragma once

#include <stddef.h>

#include "kernels/common/packing.h"
#include "kernels/common/vector.h"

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

/// Where the first of `taps` lies in the input.
template <class V>
ptrdiff_t FirstTap(const WindowAxis& axis, ptrdiff_t output, Taps taps) {
  return output * axis.stride - axis.pad_before + ptrdiff_t{taps.first} * axis.dilation;
}

template <class V>
Taps TapsOf(const WindowAxis& axis, int output) {
  const int start = output * axis.stride - axis.pad_before;
  if (start >= 0 && start + (axis.size - 1) * axis.dilation < axis.input) return {0, axis.size};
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
void ForEachRectangle(const WindowParams& window, Interval rows, const Body& body) {
  for (Span y{0, rows.begin, {}}; y.end < rows.end;) {
    y = SpanFrom<V>(window.y, y.end);
    y.end = Least(y.end, rows.end);
    for (Span x{}; x.end < window.x.output;) {
      x = SpanFrom<V>(window.x, x.end);
      body(Rectangle{y, x});
    }
  }
}

/// An indirection buffer for pixels that are computed together: the input offset of each one's first tap, and its index
/// among the region's outputs.
template <class V>
struct PixelBatch {
  static constexpr int kSpare = 8;
  int32_t input[kBatchPixels + kSpare];
  int32_t output[kBatchPixels + kSpare];
  int count = 0;

  /// Appends a rectangle's pixels. It calls added(first) after each run of them. Whenever the batch holds `capacity` it
  /// calls flush(), which must empty it.
  template <class Added, class Flush>
  void Add(const ConvParams& params, const Rectangle& rectangle, int first_row, int capacity, const Added& added,
           const Flush& flush) {
    const WindowParams& window = params.window;
    // A window that lies wholly in the padding reads nothing, but its offset must still be inside the map.
    const ptrdiff_t reads = rectangle.y.taps.count > 0 && rectangle.x.taps.count > 0 ? 1 : 0;
    const auto step = static_cast<uint32_t>(reads * window.x.stride * params.input.pixel);
    int width = rectangle.x.end - rectangle.x.begin;
    int height = rectangle.y.end - rectangle.y.begin;
    if (height > 1 && width == window.x.output &&
        int64_t{window.y.stride} * params.input.row == int64_t{step} * width) {
      width *= height;  // The rows follow each other, as those of a 1x1 convolution do.
      height = 1;
    }
    int first = count;
    for (int y = rectangle.y.begin; y < rectangle.y.begin + height; ++y) {
      auto from = static_cast<uint32_t>(
          reads * (FirstTap<V>(window.y, y, rectangle.y.taps) * params.input.row +
                   FirstTap<V>(window.x, rectangle.x.begin, rectangle.x.taps) * params.input.pixel));
      auto to = static_cast<uint32_t>((y - first_row) * window.x.output + rectangle.x.begin);
      for (int left = width; left > 0;) {
        const int run = Least(left, capacity - count);
        // Eight at a time, which compilers vectorise. The spare places take the excess.
        for (int i = 0; i < run; i += kSpare) {
          int32_t* const inputs = input + count + i;
          int32_t* const outputs = output + count + i;
          for (uint32_t j = 0; j < kSpare; ++j) inputs[j] = static_cast<int32_t>(from + (i + j) * step);
          for (uint32_t j = 0; j < kSpare; ++j) outputs[j] = static_cast<int32_t>(to + i + j);
        }
        from += run * step;
        to += run;
        left -= run;
        count += run;
        if (count < capacity) continue;
        added(first);
        flush();
        first = 0;
      }
    }
    if (count > first) added(first);
  }

  /// Pads the batch with copies of the first pixel, so that a partial tile reads valid memory. Returns the count.
  int Seal() {
    int32_t* const spare = input + count;
    for (int i = 0, offset = input[0]; i < kSpare; ++i) spare[i] = offset;
    return count;
  }
};

}  // namespace kiln::kernels

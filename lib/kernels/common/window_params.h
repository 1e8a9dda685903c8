#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/definition.h"

namespace kiln::kernels {

/// The most pixels in a PixelBatch.
inline constexpr int kBatchPixels = 48;

struct WindowAxis {
  int32_t input, output;
  int32_t size, stride, dilation, pad_before;
  KILN_FIELDS(input, output, size, stride, dilation, pad_before)

  bool IsSound() const {
    const double reach = 1.0 * output * stride + 1.0 * size * dilation + pad_before + input;
    return AtLeast(1, output, size, stride, dilation) && AtLeast(0, input, pad_before) &&
           reach <= INT32_MAX - kBatchPixels;
  }
};

struct WindowParams {
  int32_t batch;
  WindowAxis y, x;
  KILN_FIELDS(batch, y, x)

  bool IsSound() const { return batch >= 1 && y.IsSound() && x.IsSound(); }
  double OutputPixels() const { return 1.0 * batch * y.output * x.output; }
};

/// The strides of a feature map in its buffer, so that a slice or a transpose can be read without a copy. Only a direct
/// float convolution takes a channel stride other than 1.
struct MapStrides {
  int32_t first, image, row, pixel, channel;
  KILN_FIELDS(first, image, row, pixel, channel)

  bool IsSound() const { return AtLeast(0, first, image, row, pixel, channel); }
  /// The elements from the buffer's start up to the last that is read.
  double Extent(const WindowParams& window, double channels) const {
    if (window.y.input == 0 || window.x.input == 0) return 0;
    return first + (window.batch - 1.0) * image + (window.y.input - 1.0) * row + (window.x.input - 1.0) * pixel +
           (channels - 1) * channel + 1;
  }
};

/// Calls body(image, rows) for each image that has some of `rows`, which count through the whole batch.
template <class Body>
static void ForEachImage(Interval rows, int height, const Body& body) {
  for (int row = rows.begin; row < rows.end;) {
    const int first = row % height;
    const int count = Least(height - first, rows.end - row);
    body(ptrdiff_t{row / height}, Interval{first, first + count});
    row += count;
  }
}

}  // namespace kiln::kernels

#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/common/definition.h"

namespace kiln::kernels {

/// The most pixels whose offsets are listed at a time.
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

/// Calls body(image, rows) to cover an interval of all the images' rows together.
template <class Body>
static void ForEachImage(Interval rows, int height, const Body& body) {
  for (int row = rows.begin; row < rows.end;) {
    const int first = row % height;
    const int count = Least(height - first, rows.end - row);
    body(std::ptrdiff_t{row / height}, Interval{first, first + count});
    row += count;
  }
}

}  // namespace kiln::kernels

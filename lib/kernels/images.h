// The window kernels work on one image. These run them on a batch, or on an interval of all its images' rows together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/packing.h"
#include "kernels/vector.h"

namespace kiln::kernels {

/// Calls body(image, rows) to cover the interval.
template <class Body>
void ForEachImage(Interval rows, int height, const Body& body) {
  for (int row = rows.begin; row < rows.end;) {
    const int first = row % height;
    const int count = Least(height - first, rows.end - row);
    body(std::ptrdiff_t{row / height}, Interval{first, first + count});
    row += count;
  }
}

/// From the starts of a step's buffers to where the kernel wants them for an image and a row.
inline ConvOperands OperandsAt(const ConvParams& p, const ConvOperands& buffers, std::ptrdiff_t image, int row) {
  const std::ptrdiff_t element = p.quantized != 0 ? 1 : sizeof(float);
  const std::ptrdiff_t pixel = (image * p.window.y.output + row) * p.window.x.output;
  return {
      static_cast<const uint8_t*>(buffers.input) + (p.input.first + image * p.input.image) * element, buffers.constants,
      static_cast<const uint8_t*>(buffers.residual) + pixel * p.epilogue.residual_channels * element,
      static_cast<uint8_t*>(buffers.output) + (pixel * p.output_channels + p.first_output) * element, buffers.scratch};
}

inline void Convolve(ConvKernel kernel, const ConvParams& p, const ConvOperands& buffers) {
  for (int image = 0; image < p.window.batch; ++image) {
    kernel(p, OperandsAt(p, buffers, image, 0), {{0, p.window.y.output}, {0, p.group_outputs}});
  }
}

/// `packed` takes the constants. `bias` may be null.
inline void ConvolveUnpacked(ConvKernel kernel, const UnpackedConvParams& params, const float* input,
                             const float* weights, const float* bias, float* output, float* packed, Interval all_rows) {
  const ConvParams& p = params.conv;
  const int height = p.window.y.output;
  const float* in_scratch = nullptr;
  ForEachImage(all_rows, height, [&](std::ptrdiff_t image, Interval rows) {
    const std::ptrdiff_t repeat = image / p.window.batch;
    if (const float* needed = weights + repeat * params.weights_step; needed != in_scratch) {
      PackRow(p, bias, packed);
      PackPanels(p, needed, params.output_stride, params.input_stride, params.tap_stride, packed + TableSize(p));
      in_scratch = needed;
    }
    kernel(p,
           {input + repeat * params.input_step + image % p.window.batch * p.input.image, packed, nullptr,
            output + (image * height + rows.begin) * p.window.x.output * p.output_channels, nullptr},
           {rows, {0, p.group_outputs}});
  });
}

/// The part that a kernel's float and quantised arguments have in common.
template <class Params>
constexpr Params& Plain(Params& params) {
  return params;
}
template <class Params, int kInputs>
constexpr Params& Plain(Quantized<Params, kInputs>& quantized) {
  return quantized.params;
}

template <class Params, class T>
void PoolImages(void (*kernel)(const Params&, const T*, T*, Interval), Params params, const void* input, void* output,
                Interval all_rows) {
  const WindowParams& window = Plain(params).window;
  const std::ptrdiff_t channels = Plain(params).channels;
  ForEachImage(all_rows, window.y.output, [&](std::ptrdiff_t image, Interval rows) {
    kernel(params, static_cast<const T*>(input) + image * window.y.input * window.x.input * channels,
           static_cast<T*>(output) + (image * window.y.output + rows.begin) * window.x.output * channels, rows);
  });
}

}  // namespace kiln::kernels

// The packing of weights that params.h describes. The compiler does it for constants, and the runtime for the rest.
#pragma once

#include <cstddef>
#include <cstring>

#include "kernels/params.h"

namespace kiln::kernels {

/// The pixels that a quantised convolution gathers at a time, whatever the instruction set.
inline constexpr int kGatheredPixels = 6;
/// With no more terms than this, a sum of products of two differences of bytes fits 31 bits.
inline constexpr int kMaxQuantizedDepth = 33000;
/// A quantised panel's multipliers and biases.
inline constexpr int kPanelHeaderBytes = 2 * kPanelWidth * sizeof(float);

/// `bias` may be null.
inline void PackWeights(const UnpackedConvParams& params, int inputs, const float* weights, const float* bias,
                        float* packed) {
  const ConvParams& conv = params.conv;
  const int taps = conv.window.y.size * conv.window.x.size;
  for (std::ptrdiff_t group = 0; group < conv.groups; ++group) {
    for (int begin = 0; begin < conv.group_outputs; begin += kPanelWidth) {
      const std::ptrdiff_t first = group * conv.group_outputs + begin;
      const int width = conv.group_outputs - begin < kPanelWidth ? conv.group_outputs - begin : kPanelWidth;
      for (int o = 0; o < kPanelWidth; ++o) *packed++ = o < width && bias != nullptr ? bias[first + o] : 0;
      for (std::ptrdiff_t tap = 0; tap < taps; ++tap) {
        for (std::ptrdiff_t input = 0; input < inputs; ++input) {
          const float* row =
              weights + first * params.output_stride + input * params.input_stride + tap * params.tap_stride;
          for (std::ptrdiff_t o = 0; o < kPanelWidth; ++o) *packed++ = o < width ? row[o * params.output_stride] : 0;
        }
      }
    }
  }
}

}  // namespace kiln::kernels

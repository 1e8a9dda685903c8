// Convolution on bytes. The sums are exact and params.h gives the one rounding, so every instruction set gives the same
// bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/packing.h"
#include "kernels/vector.h"
#include "kernels/window.h"

namespace kiln::kernels {

template <class V>
struct Requantizer {
  explicit Requantizer(const QuantizedConvParams& params) : clamp(params.conv.clamp), storage(params.output) {}

  /// `lane` is the place of the sums' first channel in `panel`.
  template <class Lanes>
  void Store(uint8_t* to, typename V::Ints sums, const uint8_t* panel, std::ptrdiff_t lane, Lanes lanes) const {
    const float* multipliers = reinterpret_cast<const float*>(panel) + lane;
    storage.StoreSteps(to, clamp(sums.ToFloats() * V::Load(multipliers) + V::Load(multipliers + kPanelWidth)), lanes);
  }

  Clamper<V> clamp;
  ByteStorage<V> storage;
};

// The sums of kRows gathered pixels and one panel, of which `width` channels are stored.
template <class V, int kRows>
[[gnu::noinline]] void MultiplyPanel(const QuantizedConvParams& params, const int16_t* gathered, std::ptrdiff_t depth,
                                     const uint8_t* panel, int width, const std::ptrdiff_t* pixels, uint8_t* output) {
  using Ints = typename V::Ints;
  constexpr int kVectors = kPanelWidth / V::kLanes;
  Ints sums[kRows][kVectors] = {};
  const uint8_t* weights = panel + kPanelHeaderBytes;
  for (std::ptrdiff_t k = 0; k < depth; k += 2, weights += 2 * kPanelWidth) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const auto pairs = Ints::LoadPairs(weights + 2 * v * V::kLanes, params.weight_zero_point);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) sums[r][v] = Ints::DotAdd(gathered + r * depth + k, pairs, sums[r][v]);
    }
  }
  const Requantizer<V> requantizer(params);
  for (int r = 0; r < kRows; ++r) {
    ForEachVector<V>(width, [&](std::ptrdiff_t lane, auto lanes) {
      requantizer.Store(output + pixels[r] + lane, sums[r][lane / V::kLanes], panel, lane, lanes);
    });
  }
}

// One pixel's window as differences from the zero point, which makes a tap in the padding 0.
template <class V>
void GatherWindow(const QuantizedConvParams& params, const Rectangle& rectangle, const uint8_t* first_tap,
                  std::ptrdiff_t depth, int16_t* out) {
  const WindowParams& window = params.conv.window;
  const std::ptrdiff_t channels = params.conv.group_inputs;
  const std::ptrdiff_t pixel = channels * params.conv.groups;
  const Taps y = rectangle.y.taps;
  const Taps x = rectangle.x.taps;
  out[depth - 1] = 0;
  if (y.count < window.y.size || x.count < window.x.size) std::memset(out, 0, depth * sizeof(int16_t));

  const bool one_run = pixel * window.x.dilation == channels;
  const std::ptrdiff_t length = one_run ? channels * x.count : channels;
  const int flip = params.input.flip;
  const int zero_point = params.input.zero_point;
  for (std::ptrdiff_t ky = 0; ky < y.count; ++ky) {
    for (std::ptrdiff_t kx = 0; kx < x.count; kx += one_run ? x.count : 1) {
      const uint8_t* from = first_tap + (ky * window.y.dilation * window.x.input + kx * window.x.dilation) * pixel;
      int16_t* to = out + ((y.first + ky) * window.x.size + x.first + kx) * channels;
      for (std::ptrdiff_t i = 0; i < length; ++i) to[i] = static_cast<int16_t>((from[i] ^ flip) - zero_point);
    }
  }
}

/// `scratch` holds kGatheredPixels windows, each rounded up to an even length.
template <class V>
void QuantizedConv(const QuantizedConvParams& params, const uint8_t* input, const uint8_t* weights, uint8_t* output,
                   int16_t* scratch) {
  const ConvParams& conv = params.conv;
  const WindowParams& window = conv.window;
  const std::ptrdiff_t inputs = std::ptrdiff_t{conv.groups} * conv.group_inputs;
  const std::ptrdiff_t outputs = std::ptrdiff_t{conv.groups} * conv.group_outputs;
  const std::ptrdiff_t depth = (std::ptrdiff_t{window.y.size} * window.x.size * conv.group_inputs + 1) / 2 * 2;

  const auto run_tile = [&](const Rectangle& rectangle, const Tile<kGatheredPixels>& tile, int rows) {
    const uint8_t* panel = weights;
    for (std::ptrdiff_t group = 0; group < conv.groups; ++group) {
      for (int r = 0; r < rows; ++r)
        GatherWindow<V>(params, rectangle, input + tile.input[r] + group * conv.group_inputs, depth,
                        scratch + r * depth);
      for (int channel = 0; channel < conv.group_outputs;
           channel += kPanelWidth, panel += kPanelHeaderBytes + depth * kPanelWidth) {
        const int width = conv.group_outputs - channel < kPanelWidth ? conv.group_outputs - channel : kPanelWidth;
        uint8_t* out = output + group * conv.group_outputs + channel;
        int r = 0;
        for (; r + 3 <= rows; r += 3)
          MultiplyPanel<V, 3>(params, scratch + r * depth, depth, panel, width, tile.output + r, out);
        for (; r < rows; ++r)
          MultiplyPanel<V, 1>(params, scratch + r * depth, depth, panel, width, tile.output + r, out);
      }
    }
  };
  for (int image = 0; image < window.batch; ++image) {
    ForEachRectangle<V>(window, [&](const Rectangle& rectangle) {
      ForEachTile<V, kGatheredPixels>(window, rectangle, inputs, outputs,
                                      [&](const auto& tile, int rows) { run_tile(rectangle, tile, rows); });
    });
    input += inputs * window.y.input * window.x.input;
    output += outputs * window.y.output * window.x.output;
  }
}

template <class V>
void QuantizedDepthwise(const QuantizedConvParams& params, const uint8_t* input, const uint8_t* weights,
                        uint8_t* output) {
  using Ints = typename V::Ints;
  const WindowParams& window = params.conv.window;
  const std::ptrdiff_t channels = params.conv.group_outputs;
  const std::ptrdiff_t panel_bytes = kPanelHeaderBytes + std::ptrdiff_t{window.y.size} * window.x.size * kPanelWidth;
  const std::ptrdiff_t row_step = channels * window.x.input * window.y.dilation;
  const std::ptrdiff_t column_step = channels * window.x.dilation;
  const Ints input_zero = Ints::Splat(params.input.zero_point);
  const Ints weight_zero = Ints::Splat(params.weight_zero_point);
  const Requantizer<V> requantizer(params);

  const auto run_pixel = [&](Taps y, Taps x, const uint8_t* in, uint8_t* out) {
    ForEachVector<V>(channels, [&](std::ptrdiff_t c, auto lanes) {
      const uint8_t* panel = weights + c / kPanelWidth * panel_bytes;
      Ints sums = Ints::Splat(0);
      for (std::ptrdiff_t ky = 0; ky < y.count; ++ky) {
        const uint8_t* w =
            panel + kPanelHeaderBytes + ((y.first + ky) * window.x.size + x.first) * kPanelWidth + c % kPanelWidth;
        for (std::ptrdiff_t kx = 0; kx < x.count; ++kx, w += kPanelWidth) {
          const Ints value = lanes.LoadBytes(in + ky * row_step + kx * column_step + c, params.input.flip) - input_zero;
          sums = sums + value * (Ints::LoadBytes(w, 0) - weight_zero);
        }
      }
      requantizer.Store(out + c, sums, panel, c % kPanelWidth, lanes);
    });
  };
  for (int image = 0; image < window.batch; ++image) {
    ForEachRectangle<V>(window, [&](const Rectangle& rectangle) {
      ForEachTile<V, 1>(window, rectangle, channels, channels, [&](const Tile<1>& pixel, int) {
        run_pixel(rectangle.y.taps, rectangle.x.taps, input + pixel.input[0], output + pixel.output[0]);
      });
    });
    input += channels * window.y.input * window.x.input;
    output += channels * window.y.output * window.x.output;
  }
}

}  // namespace kiln::kernels

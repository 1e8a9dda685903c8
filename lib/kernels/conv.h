// Convolution, which is also the dense layer (a 1x1 window over a row of pixels). A block of pixels by output channels
// stays in registers from its bias to its store, and the residual add and the clamp happen on the way out.
#pragma once

#include <cstddef>

#include "kernels/vector.h"
#include "kernels/window.h"

namespace kiln::kernels {

template <class V, bool kDepthwise>
class Convolver {
 public:
  using PixelTile = Tile<V::kTileRows>;

  explicit Convolver(const ConvParams& params)
      : params_(params),
        inputs_(std::ptrdiff_t{params.groups} * params.group_inputs),
        outputs_(std::ptrdiff_t{params.groups} * params.group_outputs),
        tap_size_(std::ptrdiff_t{kDepthwise ? 1 : params.group_inputs} * kPanelWidth),
        panel_size_(kPanelWidth + tap_size_ * params.window.y.size * params.window.x.size),
        row_step_(inputs_ * params.window.x.input * params.window.y.dilation),
        column_step_(inputs_ * params.window.x.dilation) {}

  void Run(const float* input, const float* weights, const float* residual, float* output) {
    const WindowParams& window = params_.window;
    const std::ptrdiff_t panels = (params_.group_outputs + kPanelWidth - 1) / kPanelWidth;
    for (std::ptrdiff_t image = 0; image < window.batch; ++image) {
      for (std::ptrdiff_t group = 0; group < params_.groups; ++group) {
        const std::ptrdiff_t first_output =
            image * window.y.output * window.x.output * outputs_ + group * params_.group_outputs;
        input_ = input + image * window.y.input * window.x.input * inputs_ + group * params_.group_inputs;
        weights_ = weights + group * panels * panel_size_;
        residual_ = residual != nullptr ? residual + first_output : nullptr;
        output_ = output + first_output;
        ForEachTile<V, V::kTileRows>(window, inputs_, outputs_,
                                     [this](const PixelTile& tile, int rows) { RunTile<V::kTileRows>(tile, rows); });
      }
    }
  }

 private:
  // A tile with fewer pixels takes more channels at a time, to keep enough independent sums in flight.
  template <int kRows>
  void RunTile(const PixelTile& tile, int rows) const {
    if constexpr (kRows > 1) {
      if (rows < kRows) return RunTile<kRows - 1>(tile, rows);
    }
    constexpr int kWide = kRows == 1 ? 8 : kRows <= 3 ? 4 : 2;
    const int end = params_.group_outputs;
    int channel = 0;
    for (; channel + kWide * V::kLanes <= end; channel += kWide * V::kLanes)
      Block<kRows, kWide>(tile, channel, AllLanes<V>{});
    if constexpr (kWide > 2) {
      for (; channel + 2 * V::kLanes <= end; channel += 2 * V::kLanes) Block<kRows, 2>(tile, channel, AllLanes<V>{});
    }
    if (const int rest = end - channel; rest > V::kLanes) {
      Block<kRows, 2>(tile, channel, FirstLanes<V>{rest - V::kLanes});
    } else if (rest == V::kLanes) {
      Block<kRows, 1>(tile, channel, AllLanes<V>{});
    } else if (rest > 0) {
      Block<kRows, 1>(tile, channel, FirstLanes<V>{rest});
    }
  }

  // `last` covers the block's last vector. Every loop over kRows or kVectors must unroll, or the sums go to the stack.
  template <int kRows, int kVectors, class Lanes>
  void Block(const PixelTile& tile, std::ptrdiff_t channel, Lanes last) const {
    const auto load = [&](const float* from, int v) {
      return v == kVectors - 1 ? last.Load(from + v * V::kLanes) : V::Load(from + v * V::kLanes);
    };
    const auto load_weights = [&](const float* from, int v) {
      return V::Load(from + v * V::kLanes / kPanelWidth * panel_size_ + v * V::kLanes % kPanelWidth);
    };
    const float* panel = weights_ + channel / kPanelWidth * panel_size_ + channel % kPanelWidth;

    V sums[kRows][kVectors];
    const float* pixels[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      pixels[r] = input_ + tile.input[r] + (kDepthwise ? channel : 0);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] = load_weights(panel, v);
    }

    // Where neighbouring taps are neighbours in memory too, a kernel row is one run. That matters most for a first
    // layer.
    const bool one_run = !kDepthwise && column_step_ == params_.group_inputs;
    const int runs = one_run ? 1 : tile.x.count;
    const std::ptrdiff_t depth = kDepthwise ? 1 : std::ptrdiff_t{params_.group_inputs} * (one_run ? tile.x.count : 1);
    for (std::ptrdiff_t ky = 0; ky < tile.y.count; ++ky) {
      const float* weights =
          panel + kPanelWidth + ((tile.y.first + ky) * params_.window.x.size + tile.x.first) * tap_size_;
      for (std::ptrdiff_t run = 0; run < runs; ++run) {
        const std::ptrdiff_t begin = ky * row_step_ + run * column_step_;
        for (std::ptrdiff_t k = begin; k < begin + depth; ++k, weights += kPanelWidth) {
#pragma GCC unroll 8
          for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
            for (int v = 0; v < kVectors; ++v) {
              const V x = kDepthwise ? load(pixels[r] + k, v) : V::Splat(pixels[r][k]);
              sums[r][v] = V::MulAdd(x, load_weights(weights, v), sums[r][v]);
            }
          }
        }
      }
    }

    if (residual_ != nullptr) {
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[r][v] = sums[r][v] + load(residual_ + tile.output[r] + channel, v);
      }
    }
    const Clamper<V> clamp(params_.clamp);
    float* const output = output_ + channel;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      float* const out = output + tile.output[r];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors - 1; ++v) clamp(sums[r][v]).Store(out + v * V::kLanes);
      last.Store(out + (kVectors - 1) * V::kLanes, clamp(sums[r][kVectors - 1]));
    }
  }

  ConvParams params_;
  std::ptrdiff_t inputs_, outputs_;        // Channels of a whole pixel.
  std::ptrdiff_t tap_size_, panel_size_;   // Floats of packed weights.
  std::ptrdiff_t row_step_, column_step_;  // From one tap to the next in the input.

  // Of the current image and group.
  const float* input_ = nullptr;
  const float* weights_ = nullptr;
  const float* residual_ = nullptr;
  float* output_ = nullptr;
};

/// output = clamp(bias + input * weights + residual). `residual` may be null, or the same as `output`.
template <class V, bool kDepthwise>
void Conv(const ConvParams& params, const float* input, const float* weights, const float* residual, float* output) {
  Convolver<V, kDepthwise>(params).Run(input, weights, residual, output);
}

}  // namespace kiln::kernels

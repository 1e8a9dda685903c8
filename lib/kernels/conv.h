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
        ForEachRectangle<V>(window, [&](const Rectangle& rectangle) {
          const Route route = RouteOf(rectangle.y.taps, rectangle.x.taps);
          ForEachTile<V, V::kTileRows>(window, rectangle, inputs_, outputs_, [&](const PixelTile& tile, int rows) {
            RunTile<V::kTileRows>(tile, rows, route);
          });
        });
      }
    }
  }

 private:
  // The way through a tile's taps: rows of runs of `depth` steps, with jumps in the input and weights after each.
  struct Route {
    int rows, runs;
    std::ptrdiff_t depth;
    std::ptrdiff_t after_run, after_row;
    std::ptrdiff_t first_weight, weights_after_row;
  };

  // Where neighbouring taps are neighbours in memory too, a kernel row is one run. That matters most for a first layer.
  Route RouteOf(Taps y, Taps x) const {
    const bool one_run = !kDepthwise && column_step_ == params_.group_inputs;
    const std::ptrdiff_t tap_depth = kDepthwise ? 1 : params_.group_inputs;
    const std::ptrdiff_t size_x = params_.window.x.size;
    return {x.count > 0 ? y.count : 0,
            one_run ? 1 : x.count,
            one_run ? tap_depth * x.count : tap_depth,
            column_step_ - tap_depth,
            row_step_ - column_step_ * x.count,
            kPanelWidth + (y.first * size_x + x.first) * tap_size_,
            (size_x - x.count) * tap_size_};
  }

  // A tile with fewer pixels takes more channels at a time, to keep enough independent sums in flight.
  template <int kRows>
  void RunTile(const PixelTile& tile, int rows, const Route& route) const {
    if constexpr (kRows > 1) {
      if (rows < kRows) return RunTile<kRows - 1>(tile, rows, route);
    }
    constexpr int kWide = kRows == 1 ? 8 : kRows <= 3 ? 4 : 2;
    const int end = params_.group_outputs;
    const int wide_end = end - end % (kWide * V::kLanes);
    const int pairs_end = end - end % (2 * V::kLanes);
    if (wide_end > 0) Blocks<kRows, kWide>(tile, route, 0, wide_end, AllLanes<V>{});
    if (pairs_end > wide_end) Blocks<kRows, 2>(tile, route, wide_end, pairs_end, AllLanes<V>{});
    if (const int rest = end - pairs_end; rest > V::kLanes) {
      Blocks<kRows, 2>(tile, route, pairs_end, end, FirstLanes<V>{rest - V::kLanes});
    } else if (rest == V::kLanes) {
      Blocks<kRows, 1>(tile, route, pairs_end, end, AllLanes<V>{});
    } else if (rest > 0) {
      Blocks<kRows, 1>(tile, route, pairs_end, end, FirstLanes<V>{rest});
    }
  }

  // Channels from `begin` to `end`, kVectors at a time; `last` covers a block's last vector. If this were inlined,
  // the callers' variables would push the pixel pointers out of their registers.
  template <int kRows, int kVectors, class Lanes>
  [[gnu::noinline]] void Blocks(const PixelTile& tile, const Route& route, std::size_t begin, std::size_t end,
                                Lanes last) const {
    const auto load = [&](const float* from, int v) {
      return v == kVectors - 1 ? last.Load(from + v * V::kLanes) : V::Load(from + v * V::kLanes);
    };
    const auto load_weights = [panel_size = panel_size_](const float* from, int v) {
      return V::Load(from + v * V::kLanes / kPanelWidth * panel_size + v * V::kLanes % kPanelWidth);
    };
    const float* pixels[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) pixels[r] = input_ + tile.input[r];

    for (std::size_t channel = begin; channel < end; channel += kVectors * V::kLanes) {
      const float* weights = weights_ + channel / kPanelWidth * panel_size_ + channel % kPanelWidth;
      V sums[kRows][kVectors];
      ForEachSum(sums, [&](V& sum, int, int v) { sum = load_weights(weights, v); });

      weights += route.first_weight;
      std::ptrdiff_t k = kDepthwise ? channel : 0;
      for (int row = route.rows; row > 0; --row, k += route.after_row, weights += route.weights_after_row) {
        int run = route.runs;
        do {
          const std::ptrdiff_t run_end = k + (kDepthwise ? 1 : route.depth);
          do {
            ForEachSum(sums, [&](V& sum, int r, int v) {
              sum = V::MulAdd(kDepthwise ? load(pixels[r] + k, v) : V::Splat(pixels[r][k]), load_weights(weights, v),
                              sum);
            });
            weights += kPanelWidth;
          } while (++k != run_end);
          k += route.after_run;
        } while (--run > 0);
      }

      if (const float* residual = residual_) {
        ForEachSum(sums, [&](V& sum, int r, int v) { sum = sum + load(residual + tile.output[r] + channel, v); });
      }
      const Clamper<V> clamp(params_.clamp);
      float* outputs[kRows];
      ForEachSum(sums, [&, output = output_ + channel](V& sum, int r, int v) {
        if (v == 0) outputs[r] = output + tile.output[r];
        v == kVectors - 1 ? last.Store(outputs[r] + v * V::kLanes, clamp(sum))
                          : clamp(sum).Store(outputs[r] + v * V::kLanes);
      });
    }
  }

  // Both loops must unroll for the sums to stay in registers.
  template <int kRows, int kVectors, class Body>
  [[gnu::always_inline]] static void ForEachSum(V (&sums)[kRows][kVectors], const Body& body) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) body(sums[r][v], r, v);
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

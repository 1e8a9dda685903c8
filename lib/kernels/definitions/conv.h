// Direct float convolution, which is also the dense layer (a 1x1 window over a column of pixels).
#pragma once

#include <stddef.h>

#include "kernels/common/blocks.h"
#include "kernels/common/conv_kernel.h"
#include "kernels/common/epilogue.h"
#include "kernels/common/window.h"

namespace kiln::kernels {

/// Convolves one group of channels.
template <class V>
class Convolver {
 public:
  /// `panels` hold the group's channels from `first_channel` on.
  Convolver(const ConvParams& params, const ConvOperands& operands, ptrdiff_t group, const float* panels,
            ptrdiff_t first_channel)
      : params_(params),
        epilogue_(params, operands, group),
        panel_size_(PanelSteps(params) * kPanelWidth),
        input_(static_cast<const float*>(operands.input) + group * params.group_inputs * params.input.channel),
        weights_(panels),
        first_channel_(first_channel) {}

  void Compute(Region region) {
    const auto flush = [&] {
      Blocks<V, V::kTileRows, V::kTileVectors>::Cover(*this, batch_.Seal(), region.channels);
      batch_.count = 0;
    };
    ForEachRectangle<V>(params_.window, region.rows, [&](const Rectangle& rectangle) {
      route_ = RouteOf(rectangle.y.taps, rectangle.x.taps);
      batch_.Add(params_, rectangle, region.rows.begin, kBatchPixels, [](int) {}, flush);
      if (batch_.count > 0) flush();
    });
  }

  // The micro-kernel, for Blocks. If it were inlined, the callers' variables would spill its pixel pointers.
  template <class W, int kRows, int kVectors>
  [[gnu::noinline, gnu::flatten]] void Run(Interval range, ptrdiff_t channel, FirstLanes<W> last) const {
    const float* const panel =
        weights_ + (channel - first_channel_) / kPanelWidth * panel_size_ + channel % kPanelWidth;
    auto prefetcher = Prefetcher<W>::Of(panel, panel_size_, (range.size() + kRows - 1) / kRows);
    for (int first = range.begin; first < range.end; first += kRows) {
      const float* pixels[kRows];
      W sums[kRows][kVectors];
      ForEachSum(sums, [&](W& sum, int r, int v) {
        if (v == 0) pixels[r] = input_ + batch_.input[first + r];
        sum = W::Load(epilogue_.Row(kBias) + channel + v * W::kLanes);
      });
      ptrdiff_t at = 0;
      ptrdiff_t skipped = route_.first_weight;
      const float* weights = panel;
      for (int row = route_.rows; row > 0; --row, at += route_.after_row, skipped = route_.weights_after_row) {
        weights += skipped;
        int run = route_.runs;
        do {
          Accumulate(sums, pixels, at, route_.step, weights, panel_size_, route_.depth, &prefetcher);
          at += route_.after_run;
        } while (--run > 0);
      }
      epilogue_.Store(sums, batch_.output + first, range.end - first, channel, last);
    }
  }

 private:
  // The loop nest over a window's taps: rows of runs of `depth` steps, with jumps in the input and weights after each.
  struct Route {
    int rows, runs;
    ptrdiff_t depth, step;
    ptrdiff_t after_run, after_row;
    ptrdiff_t first_weight, weights_after_row;
  };

  // Where a kernel row's taps are contiguous in memory, they are one run. That matters most for a first layer, which
  // has few channels.
  Route RouteOf(Taps y, Taps x) const {
    const WindowParams& window = params_.window;
    const ptrdiff_t channels = params_.group_inputs;
    const ptrdiff_t column = ptrdiff_t{params_.input.pixel} * window.x.dilation;
    const ptrdiff_t step = channels == 1 ? column : params_.input.channel;
    const bool one_run = column == channels * step;
    return {x.count > 0 ? y.count : 0,
            one_run ? 1 : x.count,
            one_run ? channels * x.count : channels,
            step,
            column - channels * step,
            ptrdiff_t{params_.input.row} * window.y.dilation - column * x.count,
            (ptrdiff_t{y.first} * window.x.size + x.first) * channels * kPanelWidth,
            (window.x.size - x.count) * channels * kPanelWidth};
  }

  const ConvParams& params_;
  EpilogueWriter<V, float> epilogue_;
  ptrdiff_t panel_size_;
  const float* input_;
  const float* weights_;
  ptrdiff_t first_channel_;
  Route route_;
  PixelBatch<V> batch_;
};

template <class V>
void ConvolveFloats(const ConvParams& params, const ConvOperands& operands, Region region) {
  const float* const panels = static_cast<const float*>(operands.constants) + TableSize(params);
  const int64_t group_size = PadTo(params.group_outputs, kPanelWidth) * PanelSteps(params);
  for (int group = 0; group < params.groups; ++group)
    Convolver<V>(params, operands, group, panels + group * group_size, 0).Compute(region);
}

struct Conv : ConvKernel {
  static constexpr const char* kName = "conv";
  constexpr Conv() : ConvKernel(Packing::kPanels, Requantization::kNone) {}

  template <class V>
  void Run(const float* map, const void* constants, const float* residual, float* output, void* scratch,
           Region region) const {
    ConvolveImages(ConvolveFloats<V>, *this, {map, constants, residual, output, scratch}, region);
  }
};

}  // namespace kiln::kernels

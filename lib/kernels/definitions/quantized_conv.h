// Direct int8 convolution, by dot products of four bytes. With u = input - kInputOffset, which is what the instruction
// multiplies, the sum that conv_params.h asks for is
//
//   sum(u * weight) - weight_zero * sum(u) + (kInputOffset - input_zero) * sum(weight - weight_zero)
//
// The last sum is in the table, and the middle one is needed only for weights that are not symmetric.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/blocks.h"
#include "kernels/common/conv_kernel.h"
#include "kernels/common/epilogue.h"
#include "kernels/common/window.h"

namespace kiln::kernels {

/// Convolves one group of channels.
template <class V>
class QuantizedConvolver {
 public:
  QuantizedConvolver(const ConvParams& params, const ConvOperands& operands, ptrdiff_t group)
      : params_(params),
        epilogue_(params, operands, group),
        depth_(PanelSteps(params)),
        input_(static_cast<const uint8_t*>(operands.input) + group * params.group_inputs),
        scratch_(static_cast<uint8_t*>(operands.scratch)),
        weights_(static_cast<const int8_t*>(operands.constants) + TableSize(params) * 4 +
                 group * PadTo(params.group_outputs, kPanelWidth) * depth_) {}

  void Compute(Region region) {
    const WindowParams& window = params_.window;
    const ptrdiff_t length = ptrdiff_t{window.x.size} * params_.group_inputs;
    const bool rows_are_runs =
        window.x.size == 1 || ptrdiff_t{params_.input.pixel} * window.x.dilation == params_.group_inputs;
    // The end of the rows whose windows can be read in place. Reading four bytes at a time may overrun a kernel row,
    // which is safe as long as another row of the feature map follows.
    const auto in_place_end = [&](const Rectangle& rectangle) {
      const auto& [y, x] = rectangle;
      if (!rows_are_runs || y.taps.count < window.y.size || x.taps.count < window.x.size) return y.begin;
      if (length % 4 == 0) return y.end;
      if (params_.input.row < 4) return y.begin;
      return FirstTap<V>(window.y, y.end - 1, {window.y.size - 1, 1}) == window.y.input - 1 ? y.end - 1 : y.end;
    };
    const auto flush = [&] {
      const int count = batch_.Seal();
      if (params_.bytes.weight_zero != 0) SumWindows(count);
      Blocks<V, V::kDotRows, V::kDotVectors>::Cover(*this, count, region.channels);
      batch_.count = 0;
    };

    // First the windows that can be read in place.
    const auto padded_length = static_cast<ptrdiff_t>(PadTo(length, 4));
    windows_ = {input_, window.y.size, padded_length, ptrdiff_t{params_.input.row} * window.y.dilation};
    ForEachRectangle<V>(window, region.rows, [&](Rectangle rectangle) {
      rectangle.y.end = in_place_end(rectangle);
      batch_.Add(params_, rectangle, region.rows.begin, kBatchPixels, [](int) {}, flush);
    });
    if (batch_.count > 0) flush();
    if (!GathersWindows(params_)) return;

    // Then the rest, by im2col. A gathered window holds its own padding, so a batch may span rectangles.
    windows_ = {scratch_, 1, depth_, 0};
    ForEachRectangle<V>(window, region.rows, [&](Rectangle rectangle) {
      rectangle.y.begin = in_place_end(rectangle);
      const auto gather = [&](int first) { GatherWindows(rectangle.y.taps, rectangle.x.taps, {first, batch_.count}); };
      batch_.Add(params_, rectangle, region.rows.begin, GatheredPixels(params_), gather, flush);
    });
    if (batch_.count > 0) flush();
  }

  template <class W, int kRows, int kVectors>
  [[gnu::noinline, gnu::flatten]] void Run(Interval range, ptrdiff_t channel, FirstLanes<W> last) const {
    using Ints = typename W::Ints;
    const ptrdiff_t depth = depth_;
    const int8_t* const panel = weights_ + channel / kPanelWidth * kPanelWidth * depth + channel % kPanelWidth * 4;
    Ints starts[1][kVectors];
    ForEachSum(starts, [&](Ints& start, int, int v) {
      start = Ints::Load(epilogue_.Row(kWeightSum) + channel + v * W::kLanes) *
              Ints::Splat(Ints::kInputOffset - params_.bytes.input_zero);
    });
    for (int first = range.begin; first < range.end; first += kRows) {
      const uint8_t* pixels[kRows];
      Ints sums[kRows][kVectors];
      ForEachSum(sums, [&](Ints& sum, int r, int v) {
        if (v == 0) pixels[r] = windows_.base + batch_.input[first + r];
        sum = starts[0][v];
      });
      ptrdiff_t at = 0;
      const int8_t* weights = panel;
      int rows = windows_.rows;
      do {
        const int8_t* const end = weights + windows_.length * kPanelWidth;
        do {
          ForEachSum(sums, [&](Ints& sum, int r, int v) {
            sum = Ints::Dot(Ints::SplatInputs(pixels[r] + at),
                            Ints::LoadWeights(weights + VectorOffset<W>(v, kPanelWidth * depth, 4)), sum);
          });
          at += 4;
          weights += 4 * kPanelWidth;
        } while (weights != end);
        at += windows_.row_step - windows_.length;
      } while (--rows > 0);
      if (params_.bytes.weight_zero != 0) {
        ForEachSum(sums, [&](Ints& sum, int r, int) { sum = sum - Ints::Splat(window_terms_[first + r]); });
      }
      W floats[kRows][kVectors];
      ForEachSum(floats, [&](W& sum, int r, int v) { sum = sums[r][v].ToFloats(); });
      epilogue_.Store(floats, batch_.output + first, range.end - first, channel, last);
    }
  }

 private:
  // im2col: copies the windows of some of the batch's pixels to their places in scratch memory, and points the batch
  // there. Bytes between a row's end and the next multiple of four do not count, as their weights are the zero point.
  void GatherWindows(Taps y, Taps x, Interval pixels) {
    const WindowParams& window = params_.window;
    const ptrdiff_t depth = depth_;
    if (y.count < window.y.size || x.count < window.x.size) {
      memset(scratch_ + pixels.begin * depth, params_.bytes.input_zero, pixels.size() * depth);
    }
    const ptrdiff_t channels = params_.group_inputs;
    const ptrdiff_t column = ptrdiff_t{params_.input.pixel} * window.x.dilation;
    const int run_taps = column == channels ? x.count : 1;
    const ptrdiff_t length = run_taps * channels;
    for (ptrdiff_t ky = 0; ky < y.count; ++ky) {
      for (ptrdiff_t kx = 0; kx < x.count; kx += run_taps) {
        const uint8_t* const from = input_ + ky * window.y.dilation * params_.input.row + kx * column;
        uint8_t* const to = scratch_ + (y.first + ky) * PadTo(window.x.size * channels, 4) + (x.first + kx) * channels;
        for (int i = pixels.begin; i < pixels.end; ++i) V::CopyBytes(to + i * depth, from + batch_.input[i], length);
      }
    }
    for (int i = pixels.begin; i < pixels.end; ++i) batch_.input[i] = static_cast<int32_t>(i * depth);
  }

  void SumWindows(int count) {
    const auto offset = static_cast<int32_t>(V::Ints::kInputOffset * depth_);
    for (int i = 0; i < count; ++i) {
      const int32_t sum =
          V::SumBytes(windows_.base + batch_.input[i], windows_.length, windows_.rows, windows_.row_step);
      window_terms_[i] = params_.bytes.weight_zero * (sum - offset);
    }
    for (int i = count; i < count + PixelBatch<V>::kSpare; ++i) window_terms_[i] = 0;
  }

  const ConvParams& params_;
  EpilogueWriter<V, uint8_t> epilogue_;
  ptrdiff_t depth_;
  const uint8_t* input_;
  uint8_t* scratch_;
  const int8_t* weights_;
  // How the batch's windows lie in memory.
  struct {
    const uint8_t* base;
    int rows;
    ptrdiff_t length, row_step;
  } windows_;
  PixelBatch<V> batch_;
  int32_t window_terms_[kBatchPixels + PixelBatch<V>::kSpare];
};

template <class V>
void ConvolveBytes(const ConvParams& params, const ConvOperands& operands, Region region) {
  for (int group = 0; group < params.groups; ++group) QuantizedConvolver<V>(params, operands, group).Compute(region);
}

struct QuantizedConv : ConvKernel {
  static constexpr const char* kName = "quantized_conv";
  constexpr QuantizedConv() : ConvKernel(Packing::kPanels, Requantization::kFloat) {}

  template <class V>
  void Run(const uint8_t* map, const void* constants, const uint8_t* residual, uint8_t* output, void* scratch,
           Region region) const {
    ConvolveImages(ConvolveBytes<V>, *this, {map, constants, residual, output, scratch}, region);
  }
};

}  // namespace kiln::kernels

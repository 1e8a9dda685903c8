// Depthwise convolution. A few rows of a few channels at a time are copied into a patch, with their halo and padding.
// So the inner loops have no edge cases, and their weights and multipliers serve many pixels.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/fixed_point_layer.h"

namespace kiln::kernels {

struct FixedPointDepthwiseConv : FixedPointLayer {
  static constexpr const char* kName = "fixed_point_depthwise_conv";
  int32_t channels, patch_rows;  // Of the output.
  int32_t multiplier;            // The depth multiplier: filters for each channel of the input.
  KILN_FIELDS(core, window, input, first_output, output_channels, input_zero, range, sum_range, channels, patch_rows,
              multiplier)

  /// The receptive field of so many neighbouring outputs, padding included.
  [[gnu::always_inline]] static constexpr int Reach(const WindowAxis& axis, int outputs) {
    return (outputs - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
  }
  [[gnu::always_inline]] ptrdiff_t Columns() const { return static_cast<ptrdiff_t>(PadTo(channels, kPatchChannels)); }
  int64_t ConstantBytes() const {
    return Requantizer::Bytes(Columns()) + int64_t{2} * Columns() * window.y.size * window.x.size;
  }
  /// Scratch memory has the accumulators, and then the patch.
  [[gnu::always_inline]] int64_t SumBytes() const { return int64_t{4} * kPatchChannels * patch_rows * window.x.output; }
  int64_t ScratchBytes() const {
    return SumBytes() + int64_t{kPatchChannels} * Reach(window.y, patch_rows) * Reach(window.x, window.x.output);
  }

  template <class List>
  void Operands(List& list) const {
    ListOperands(list, 1.0 * channels / multiplier, ConstantBytes(), ScratchBytes());
  }
  bool IsSound() const {
    const WindowAxis &y = window.y, &x = window.x;
    return AtLeast(1, channels, patch_rows, multiplier) && channels % multiplier == 0 && HasSoundMaps(channels) &&
           1.0 * y.size * x.size <= kMaxQuantizedDepth &&
           (1.0 * patch_rows * y.stride + 1.0 * y.size * y.dilation) *
                   (1.0 * x.output * x.stride + 1.0 * x.size * x.dilation) <=
               INT32_MAX / 32;
  }
  double Cycles() const {
    const CoreCosts& costs = TraitsOf(core).costs;
    const double copied = 1.0 * Reach(window.y, Least(patch_rows, window.y.output)) * window.x.stride /
                          Least(patch_rows, window.y.output);
    return window.OutputPixels() * static_cast<double>(Columns()) *
           (costs.depthwise_product * window.y.size * window.x.size + costs.output + 1.5 * copied);
  }

  [[gnu::always_inline]] void Run(const uint8_t* maps, const void* constants, uint8_t* output, void* scratch,
                                  Region region) const {
    const Requantizer table(constants, Columns());
    for (Interval rows = region.rows; rows.size() > 0;) {
      ImageRows image = FirstImage(maps, output, rows);
      image.rows.end = image.rows.begin + Least<int>(image.rows.size(), patch_rows);
      ConvolvePatches(image, table, static_cast<uint8_t*>(scratch));
      rows.begin += image.rows.size();
    }
  }

 private:
  /// Copies what the block's channels read of a rectangle of the map.
  [[gnu::always_inline]] void CopyChannels(const uint8_t* from, int rows, int columns, const SumBlock& block,
                                           uint8_t* to, ptrdiff_t row_step) const {
    for (ptrdiff_t row = 0; row < rows; ++row) {
      const uint8_t* const source = from + row * input.row;
      uint8_t* const target = to + row * row_step;
      if (HasAlignedPixels() && channels % kPatchChannels == 0 && multiplier == 1) {
#pragma GCC unroll 3
        for (ptrdiff_t i = 0; i < columns; ++i)
          reinterpret_cast<Word*>(target)[i] = *reinterpret_cast<const Word*>(source + block.column + i * input.pixel);
      } else {
        for (ptrdiff_t channel = 0; channel < block.channels; ++channel) {
          const uint8_t* const first = source + (block.column + channel) / multiplier;
          for (ptrdiff_t i = 0; i < columns; ++i) target[i * kPatchChannels + channel] = first[i * input.pixel];
        }
      }
    }
  }

  [[gnu::always_inline]] void ConvolvePatches(const ImageRows& image, const Requantizer& table,
                                              uint8_t* scratch) const {
    const WindowAxis &y = window.y, &x = window.x;
    auto* const sums = reinterpret_cast<int32_t*>(scratch);
    uint8_t* const patch = scratch + SumBytes();
    const int width = Reach(x, x.output), height = Reach(y, image.rows.size());
    const ptrdiff_t row_step = ptrdiff_t{width} * kPatchChannels;
    const Grid outputs{image.rows.size(), static_cast<int>(x.output), y.stride * row_step,
                       ptrdiff_t{x.stride} * kPatchChannels};
    const Grid taps{static_cast<int>(y.size), static_cast<int>(x.size), y.dilation * row_step,
                    ptrdiff_t{x.dilation} * kPatchChannels};

    // The part of the map that the patch covers. All channels have the same padding around it.
    const int top = image.rows.begin * y.stride - y.pad_before, first_row = Most(top, 0);
    const int rows = Least<int>(top + height, y.input) - first_row, columns = Least<int>(width - x.pad_before, x.input);
    if (rows < height || columns < width) FillWords(patch, input_zero, height * row_step);

    SumBlock block{sums, kPatchChannels, output_channels, range, outputs.rows * outputs.columns};
    for (; block.column < channels; block.column += kPatchChannels) {
      block.channels = Least<int>(channels - static_cast<int>(block.column), kPatchChannels);
      block.output = image.output + block.column;
      if (rows > 0 && columns > 0) {
        CopyChannels(image.map + ptrdiff_t{first_row} * input.row, rows, columns, block,
                     patch + (first_row - top) * row_step + ptrdiff_t{x.pad_before} * kPatchChannels, row_step);
      }
      const int16_t* const weights = reinterpret_cast<const int16_t*>(table.weights) + block.column * y.size * x.size;
      y.size == 3 && x.size == 3 && x.dilation == 1 ? Core::Depthwise3x3(patch, outputs, taps, weights, sums)
                                                    : Core::Depthwise(patch, outputs, taps, weights, sums);
      Store(table, block);
    }
  }
};

}  // namespace kiln::kernels

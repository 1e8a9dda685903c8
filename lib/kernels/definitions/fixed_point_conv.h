// A convolution or dense layer as im2col and GEMM. The windows of a few pixels are gathered, with their padding, and
// packed into a panel. Each tile of weights then multiplies the whole panel, and the results are requantised.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/fixed_point_layer.h"

namespace kiln::kernels {

struct FixedPointConv : FixedPointLayer {
  static constexpr const char* kName = "fixed_point_conv";
  static constexpr int kMostPanelPixels = 64;
  int32_t groups, group_inputs, group_outputs;
  int32_t weight_zero;
  /// A multiple of the tile's pixels, or 1 for weights that are packed for CoreTraits::lone_tile.
  int32_t panel_pixels;
  KILN_FIELDS(core, window, input, first_output, output_channels, input_zero, range, sum_range, groups, group_inputs,
              group_outputs, weight_zero, panel_pixels)

  [[gnu::always_inline]] const Tile& tile() const {
    return panel_pixels == 1 ? TraitsOf(core).lone_tile : TraitsOf(core).tile;
  }
  /// Steps go along (kernel row, kernel column, input channel).
  [[gnu::always_inline]] ptrdiff_t Depth() const { return ptrdiff_t{window.y.size} * window.x.size * group_inputs; }
  [[gnu::always_inline]] ptrdiff_t PaddedDepth() const { return static_cast<ptrdiff_t>(tile().PaddedDepth(Depth())); }
  /// Each group's filters are padded to whole tiles.
  [[gnu::always_inline]] ptrdiff_t Columns() const {
    return groups * static_cast<ptrdiff_t>(PadTo(group_outputs, tile().channels));
  }
  int64_t ConstantBytes() const { return Requantizer::Bytes(Columns()) + int64_t{Columns()} * PaddedDepth(); }

  [[gnu::always_inline]] bool HasWordTaps() const { return HasAlignedPixels() && group_inputs % 4 == 0; }

  /// Whether im2col can be skipped: each window is one pixel of the feature map, aligned and with no padding.
  [[gnu::always_inline]] bool ReadsInPlace() const {
    const WindowAxis &y = window.y, &x = window.x;
    return y.size == 1 && x.size == 1 && y.pad_before == 0 && x.pad_before == 0 &&
           (y.output - 1) * y.stride < y.input && (x.output - 1) * x.stride < x.input && HasWordTaps() &&
           Depth() == PaddedDepth();
  }

  /// Scratch memory has the accumulators, each window's term for weight_zero, two gathered windows, and the panel.
  [[gnu::always_inline]] ptrdiff_t WindowsOffset() const { return ptrdiff_t{4} * panel_pixels * (tile().channels + 1); }
  [[gnu::always_inline]] ptrdiff_t PanelOffset() const {
    return WindowsOffset() + (ReadsInPlace() ? 0 : Least<int>(panel_pixels, 2) * PaddedDepth());
  }

  template <class List>
  void Operands(List& list) const {
    ListOperands(list, 1.0 * groups * group_inputs, ConstantBytes(),
                 PanelOffset() + int64_t{panel_pixels} * PaddedDepth() * tile().panel_bytes);
  }
  bool IsSound() const {
    const double depth = 1.0 * window.y.size * window.x.size * group_inputs;
    return AtLeast(1, groups, group_inputs, group_outputs) && HasSoundMaps(1.0 * groups * group_outputs) &&
           depth <= kMaxQuantizedDepth && (depth + 32) * groups * (group_outputs + 16.0) <= INT32_MAX &&
           Within(INT8_MIN, INT8_MAX, weight_zero) && Within(1, kMostPanelPixels, panel_pixels) &&
           panel_pixels % tile().pixels == 0;
  }
  double Cycles() const {
    const CoreCosts& costs = TraitsOf(core).costs;
    const double pixels = window.OutputPixels() + (panel_pixels == 1 ? 0 : 1);  // A pair may be half empty.
    const double per_step = panel_pixels == 1
                                ? costs.lone_product * static_cast<double>(Columns())
                                : costs.product * static_cast<double>(Columns()) + costs.arranged_input * groups;
    return pixels * (per_step * static_cast<double>(PaddedDepth()) + costs.output * groups * group_outputs);
  }

  [[gnu::always_inline]] void Run(const uint8_t* maps, const void* constants, uint8_t* output, void* scratch,
                                  Region region) const {
    const Requantizer table(constants, Columns());
    for (Interval rows = region.rows; rows.size() > 0;) {
      const ImageRows image = FirstImage(maps, output, rows);
      for (ptrdiff_t group = 0; group < groups; ++group)
        ConvolveGroup(image, group, table, static_cast<uint8_t*>(scratch));
      rows.begin += image.rows.size();
    }
  }

 private:
  [[gnu::always_inline]] void Fill(uint8_t* to, ptrdiff_t count) const {
    group_inputs % 4 == 0 ? FillWords(to, input_zero, count) : FillBytes(to, input_zero, count);
  }

  /// An output pixel's window: in the map itself, or gathered into `spare`. Bytes past its end meet weights of zero.
  [[gnu::always_inline]] const uint8_t* WindowAt(const uint8_t* map, int output_y, int output_x, uint8_t* spare) const {
    const WindowAxis &y = window.y, &x = window.x;
    const int top = output_y * y.stride - y.pad_before, left = output_x * x.stride - x.pad_before;
    if (ReadsInPlace()) return map + ptrdiff_t{top} * input.row + ptrdiff_t{left} * input.pixel;
    const ptrdiff_t run = ptrdiff_t{x.size} * group_inputs;
    const bool is_one_run = (x.size == 1 || int64_t{input.pixel} * x.dilation == group_inputs) && left >= 0 &&
                            left + (x.size - 1) * x.dilation < x.input;
    uint8_t* to = spare;
    for (int row = top; row != top + y.size * y.dilation; row += y.dilation, to += run) {
      if (row < 0 || row >= y.input) {
        Fill(to, run);
      } else if (const uint8_t* const from = map + ptrdiff_t{row} * input.row; is_one_run) {
        Core::Copy(to, from + ptrdiff_t{left} * input.pixel, run, HasWordTaps());
      } else {
        for (ptrdiff_t tap = 0, column = left; tap < x.size; ++tap, column += x.dilation) {
          column < 0 || column >= x.input
              ? Fill(to + tap * group_inputs, group_inputs)
              : Core::Copy(to + tap * group_inputs, from + column * input.pixel, group_inputs, HasWordTaps());
        }
      }
    }
    return spare;
  }

  [[gnu::always_inline]] int32_t ZeroPointTerm(const uint8_t* bytes) const {
    int32_t sum = 0;
    for (ptrdiff_t i = 0; i < Depth(); ++i) sum += bytes[i];
    return -weight_zero * sum;
  }

  [[gnu::always_inline]] void ConvolveGroup(const ImageRows& image, ptrdiff_t group, const Requantizer& table,
                                            uint8_t* scratch) const {
    const Core loops{Plain{core}};
    const int width = tile().channels;
    const ptrdiff_t depth = PaddedDepth(), first_column = group * (Columns() / groups);
    auto* const sums = reinterpret_cast<int32_t*>(scratch);
    int32_t* const terms = sums + ptrdiff_t{panel_pixels} * width;
    uint8_t *const spare = scratch + WindowsOffset(), *const panel = scratch + PanelOffset();
    uint8_t* output = image.output + group * group_outputs;
    SumBlock block{sums, width, output_channels, range};

    int y = image.rows.begin, x = 0;
    for (int left = image.rows.size() * window.x.output; left > 0; left -= block.pixels) {
      block.pixels = Least<int>(left, panel_pixels);
      const uint8_t* previous = nullptr;
      for (int i = 0; i < block.pixels; ++i) {
        const uint8_t* const bytes = WindowAt(image.map + group * group_inputs, y, x, spare + (i & 1) * depth);
        if (++x == window.x.output) x = 0, ++y;
        if (weight_zero != 0) terms[i] = ZeroPointTerm(bytes);
        if (panel_pixels > 1 && ((i & 1) != 0 || i + 1 == block.pixels))
          loops.Arrange((i & 1) != 0 ? previous : bytes, bytes, depth, i >> 1, panel);
        previous = bytes;
      }
      for (int channel = 0; channel < group_outputs; channel += width) {
        block.column = first_column + channel;
        block.channels = Least<int>(group_outputs - channel, width);
        block.output = output + channel;
        const int8_t* const weights = table.weights + block.column * depth;
        panel_pixels == 1 ? loops.MultiplyOne(previous, weights, depth, sums)
                          : loops.Multiply(panel, (block.pixels + 1) & ~1, weights, depth, sums);
        for (int i = 0; weight_zero != 0 && i < block.pixels * width; ++i)
          sums[i] = WrappingSum(sums[i], terms[i / width]);
        Store(table, block);
      }
      output += ptrdiff_t{block.pixels} * output_channels;
    }
  }
};

}  // namespace kiln::kernels

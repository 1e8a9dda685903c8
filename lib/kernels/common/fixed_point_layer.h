// What the fixed-point convolutions share. Feature maps are uint8, and
//
//   output = range.Store(Rescale(bias + the sum of (input - input_zero) * (weight - weight_zero), multiplier))
//
// Generated source inlines a kernel's Run into its step, where the parameters are constants. So each layer gets outer
// loops for its own shapes, strides and zero points, around inner loops that all layers share.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/window_params.h"
#include "kernels/cores/chosen.h"

namespace kiln::kernels {

struct FixedPointLayer {
  CoreKind core;
  WindowParams window;
  MapStrides input;
  /// The results are the channels from `first_output` on, in a dense map of `output_channels`: a part of a concat.
  int32_t first_output, output_channels;
  int32_t input_zero;
  StoredRange range;
  SumRange sum_range;

  bool HasSoundMaps(double outputs) const {
    return window.IsSound() && input.IsSound() && input.channel == 1 && first_output >= 0 &&
           first_output + outputs <= output_channels && Within(0, UINT8_MAX, input_zero) && range.IsOfBytes();
  }
  template <class List>
  void ListOperands(List& list, double channels, int64_t constant_bytes, int64_t scratch_bytes) const {
    const int alignment = HasAlignedPixels() ? kInt32Size : kByteSize;
    list.Window("input", alignment, input.Extent(window, channels) / alignment);
    list.Table("constants", kInt32Size, constant_bytes / kInt32Size);
    list.Output("output", kByteSize, window.OutputPixels(), output_channels);
    list.Scratch(scratch_bytes);
  }
  WindowParams& Rows() { return window; }
  Region Share(Part part) const { return {part.Of(int64_t{window.batch} * window.y.output), {0, 1}}; }
  static bool IsIntegerOnly() { return true; }

  /// Whether each pixel of the input is word-aligned. Its buffer then has to be too.
  [[gnu::always_inline]] bool HasAlignedPixels() const {
    return ((input.first | input.image | input.row | input.pixel) & 3) == 0;
  }

  [[gnu::always_inline]] void Store(const Requantizer& table, const SumBlock& block) const {
    if (sum_range == SumRange::kRectified) return Core::StoreRectified(table, block);
    if (sum_range == SumRange::kNarrow) return Core::StoreNarrow(table, block);
    Core::StoreWide(table, block);
  }

  /// The part of an interval of rows that lies in one image. The interval counts through the whole batch.
  struct ImageRows {
    const uint8_t* map;
    uint8_t* output;  // Of the first of the rows.
    Interval rows;
  };
  [[gnu::always_inline]] ImageRows FirstImage(const uint8_t* maps, uint8_t* output, Interval rows) const {
    const int image = window.batch == 1 ? 0 : rows.begin / window.y.output, first = image * window.y.output;
    return {maps + input.first + ptrdiff_t{image} * input.image,
            output + ptrdiff_t{rows.begin} * window.x.output * output_channels + first_output,
            {rows.begin - first, Least<int>(rows.end - first, window.y.output)}};
  }
};

}  // namespace kiln::kernels

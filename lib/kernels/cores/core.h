// A core is a struct of the micro-kernels that the fixed-point kernels run on one family of processors. All cores give
// the same bytes. Each is made from its CoreKind, and has these members or inherits them from Plain:
//
//   Arrange(a, b, depth, pair, panel)            Packs two windows of `depth` bytes into a panel, as its pair number
//                                                `pair`, in a form that only Multiply reads.
//   Multiply(panel, pixels, weights, depth, sums)   sums[pixel][channel] for one tile of weights. `pixels` is even.
//   MultiplyOne(window, weights, depth, sums)    The same for a single pixel, whose window is not packed.
//   Depthwise, Depthwise3x3(patch, outputs, taps, weights, sums)   sums[pixel][channel] for kPatchChannels channels.
//   StoreRectified, StoreNarrow, StoreWide(requantization, block)   Requantise and store. See SumRange.
//   Copy(to, from, count, are_words)             A run of bytes, which may be known to be whole, aligned words.
//   Maximum(from, taps, channels, to)            Each channel's largest byte.
//   Ints, kLanes, Load(bytes), Splat(x), Scale(ints, multiplier, bits), Store(bytes, ints, range)
//                                                Elementwise arithmetic, on numbers whose magnitude is below 2^bits.
//   Scalar                                       A core that has those with one lane.
//
// A product is (input - Tile::input_offset) * weight. Windows are aligned to 4, and `depth` is a multiple of 4 and of
// Tile::steps.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/fixed_point.h"
#include "kernels/common/section.h"

/// Marks a micro-kernel, which all layers share. None is a template, since GCC before 14 ignores a template's section.
#define KILN_HOT [[gnu::flatten, maybe_unused]] KILN_OUT_OF_LINE

namespace kiln::kernels {

KILN_ENUM(CoreKind, kPlain, kThumb1, kDsp, kHelium, kRiscV)

/// A register tile of accumulators, and the packing that goes with it. Weights are int8, in tiles of `channels`
/// filters. For each `steps` along the depth, a tile holds each filter's weights for those steps.
struct Tile {
  int pixels, channels, steps;
  int input_offset;
  int panel_bytes;  // The bytes that one input takes in a panel.

  constexpr int64_t PaddedDepth(int64_t depth) const { return PadTo(depth, Most(steps, 4)); }
};

/// Instructions for each multiply-add, packed input and output, as counted under QEMU.
struct CoreCosts {
  double product, lone_product, depthwise_product, arranged_input, output;
};

struct CoreTraits {
  /// For Multiply, and for MultiplyOne.
  Tile tile, lone_tile;
  CoreCosts costs;
};

/// In the order of CoreKind.
inline constexpr CoreTraits kCoreTraits[] = {
    {{2, 2, 2, 128, 2}, {1, 4, 2, 0, 0}, {1.8, 2.4, 3.2, 4, 14}},
    {{2, 2, 2, 128, 2}, {1, 4, 2, 0, 0}, {2.9, 3.9, 5.0, 5, 45}},
    {{2, 2, 4, 128, 2}, {1, 4, 4, 0, 0}, {1.0, 1.4, 2.4, 2, 14}},
    {{2, 4, 16, 128, 1}, {1, 4, 16, 128, 0}, {0.16, 0.18, 1.1, 0.5, 6}},
    {{4, 4, 2, 128, 2}, {1, 16, 2, 0, 0}, {2.2, 3.1, 3.4, 4, 15}},
};
[[gnu::always_inline]] static constexpr const CoreTraits& TraitsOf(CoreKind core) {
  return kCoreTraits[static_cast<int>(core)];
}

/// A depthwise layer copies so many channels of a few rows into a patch, with their padding. Its weights are int16,
/// less their zero point: for each group of channels and each tap, one for each channel.
inline constexpr int kPatchChannels = 4;

/// A grid of positions in a feature map, with its strides in bytes.
struct Grid {
  int rows, columns;
  ptrdiff_t row_step, column_step;
};

/// What the compiler has proved of a layer's accumulators, biases included.
///
///   kWide        Nothing.
///   kNarrow      Their magnitudes are below 2^29, and each shift is from -29 to -1. So both roundings of Rescale
///                fit one multiplication: with s = -shift, it is (high(4 x * value) + 1 + 2^s - 2 [x < 0]) >> (s + 1).
///   kRectified   That, and the range is {0, 0, 255}, as after a ReLU. So the rounding of negatives does not matter.
KILN_ENUM(SumRange, kWide, kNarrow, kRectified)

/// A layer's constants start with a row of int32 biases, one of multipliers' values, and one of int8 shifts. The biases
/// hold the terms that the zero points add. The weights follow.
struct Requantizer {
  [[gnu::always_inline]] Requantizer(const void* constants, ptrdiff_t columns)
      : biases(static_cast<const int32_t*>(constants)),
        values(biases + columns),
        shifts(reinterpret_cast<const int8_t*>(values + columns)),
        weights(shifts + PadTo(columns, 4)) {}

  static constexpr int64_t Bytes(int64_t columns) { return 8 * columns + PadTo(columns, 4); }
  /// Clamps the shift, so that a damaged table is safe.
  int32_t Apply(int32_t sum, ptrdiff_t column) const {
    return Rescale(WrappingSum(sum, biases[column]), {values[column], Least<int>(Most<int>(shifts[column], -31), 31)});
  }

  const int32_t *biases, *values;
  const int8_t *shifts, *weights;
};

/// Accumulators to requantise and store. sums[pixel * width + i] belongs to column `column` + i of the Requantizer, and
/// goes to output[pixel * step + i].
struct SumBlock {
  const int32_t* sums;
  int width;
  ptrdiff_t step;
  StoredRange range;
  int pixels = 0, channels = 0;
  ptrdiff_t column = 0;
  uint8_t* output = nullptr;
};

}  // namespace kiln::kernels

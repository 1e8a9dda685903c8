// The product of a constant matrix and a vector of uint8, for recurrent layers. Its constants are those of a
// FixedPointConv packed for CoreTraits::lone_tile, with no weight zero point.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/cores/chosen.h"

namespace kiln::kernels {

struct FixedPointMatrix {
  CoreKind core;
  int32_t rows, depth;
  KILN_FIELDS(core, rows, depth)

  [[gnu::always_inline]] const Tile& tile() const { return TraitsOf(core).lone_tile; }
  [[gnu::always_inline]] ptrdiff_t PaddedDepth() const { return static_cast<ptrdiff_t>(tile().PaddedDepth(depth)); }
  [[gnu::always_inline]] ptrdiff_t Columns() const { return static_cast<ptrdiff_t>(PadTo(rows, tile().channels)); }
  int64_t ConstantBytes() const { return Requantizer::Bytes(Columns()) + int64_t{Columns()} * PaddedDepth(); }
  /// The results, and then a copy of the vector.
  [[gnu::always_inline]] int64_t ScratchBytes() const { return int64_t{4} * Columns() + PaddedDepth(); }
  bool IsSound() const { return Within(1, 1 << 24, rows) && Within(1, kMaxQuantizedDepth, depth); }

  /// Returns the requantised accumulators, which are at the start of `scratch`.
  KILN_OUT_OF_LINE const int32_t* Times(const uint8_t* vector, const void* constants, uint8_t* scratch) const {
    const Core loops{Plain{core}};
    const Requantizer table(constants, Columns());
    auto* const sums = reinterpret_cast<int32_t*>(scratch);
    uint8_t* const window = scratch + 4 * Columns();
    CopyForwards(window, vector, depth);
    for (ptrdiff_t row = 0; row < rows; row += tile().channels)
      loops.MultiplyOne(window, table.weights + row * PaddedDepth(), PaddedDepth(), sums + row);
    for (ptrdiff_t row = 0; row < rows; ++row) sums[row] = table.Apply(sums[row], row);
    return sums;
  }
};

}  // namespace kiln::kernels

// Canvas.
#pragma once

#include <array>
#include <vector>

#include "targets/k210/lowering/sequence.h"

namespace kiln::k210::lowering {

/// One channel of a block.
struct Plane {
  BlockId block;
  int64_t channel;
};

/// Channels in KPU RAM, in any order, as layers are to read them: with their blocks' height, and any width that has
/// their blocks' layout.
struct Canvas {
  std::vector<Plane> planes;
  /// Rows, then columns.
  std::array<int64_t, 2> size;

  /// All channels of a block, in order.
  static Canvas Of(const Sequence& sequence, BlockId block) {
    const MapShape& shape = sequence[block].shape;
    Canvas canvas{.size = {shape.height, shape.width}};
    for (int64_t c = 0; c < shape.channels; ++c) canvas.planes.push_back({block, c});
    return canvas;
  }

  MapShape Shape(int64_t channels) const { return {channels, size[0], size[1]}; }
};

/// Whether `used` channels that are spread over `span` waste so little that a copy to compact them would not pay.
inline bool HasFewGaps(int64_t used, int64_t span) { return span <= used + used / 4 + 6; }

}  // namespace kiln::k210::lowering

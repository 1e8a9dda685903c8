// A KPU layer keeps or halves the size of its input, and needs 4x4 at least. So a feature map that is small, odd-sized
// or cropped lies somewhere on a larger rectangle, its canvas, which is what the layer is given:
//
//   0 0 0 0 0 0 0 0
//   0 ? ? ? ? ? ? 0     m  the map
//   0 ? m m m ? ? 0     ?  don't-care pixels: any bytes, which layers multiply by zero or carry along
//   0 ? m m m ? ? 0     0  not stored: the pad value, which the hardware supplies beyond the canvas
//   0 ? ? ? ? ? ? 0
//   0 0 0 0 0 0 0 0
//
// A window that overhangs the map must read padding, and not don't-care pixels. So the map is first shifted to that
// edge of its canvas. Each shift also brings in a row or column of padding at the opposite edge.
//
// A Canvas is just the rectangle, with its channels. A Map (map.h) adds where the feature map lies on it.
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

/// A list of channels in KPU RAM, in any order and from any blocks. The height is that of the blocks. The width may
/// differ from theirs, as long as it has the same layout (see MapShape).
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

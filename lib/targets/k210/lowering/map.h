// A tensor of the graph on a canvas in KPU RAM. Layers keep or halve a canvas and cannot go below 4x4, so a map that is
// small, odd-sized or cropped lies somewhere on a larger one. What surrounds it is junk until a window needs padding
// there. Then it is shifted off the canvas, which brings padding in from the other side.
#pragma once

#include "targets/k210/lowering/stencil.h"

namespace kiln::k210::lowering {

/// Where a map lies along one axis of its canvas.
struct Extent {
  int64_t begin = 0;
  int64_t size = 0;
  /// Whether all of the canvas on that side holds the map's `blank`.
  bool padded_before = false;
  bool padded_after = false;

  int64_t end() const { return begin + size; }
};

struct Map {
  /// In one block.
  Canvas canvas;
  std::array<Extent, 2> extents;
  int64_t pad_value = 0;

  int64_t channels() const { return std::ssize(canvas.planes); }
  Map Channels(int64_t first, int64_t count) const {
    return {{{canvas.planes.begin() + first, canvas.planes.begin() + first + count}, canvas.size}, extents, pad_value};
  }
};

/// Windows along one axis. Window i of `count` covers `size` pixels from first + i * stride on, and may overhang the
/// map.
struct Sweep {
  int64_t count = 0;
  int64_t first = 0;
  int64_t size = 1;
  int64_t stride = 1;

  int64_t end() const { return first + (count - 1) * stride + size; }
  /// The least canvas on which layers can give the result.
  int64_t MinCanvas() const { return stride * std::max(count, kMinSide); }
};
/// Rows, then columns. For the functions below, both have one stride, which is a power of two.
using Sweeps = std::array<Sweep, 2>;

// Each of these fails if the canvas would have to be wider than its layout allows.

/// The filters' offsets count from each window's first pixel, and padding is the stencil's zero. With a 2x2 pool in the
/// stencil, `sweeps` are the windows before the pool.
StatusOr<Map> Convolve(Sequence& sequence, Map map, const Stencil& stencil, const Sweeps& sweeps);

/// Windows are square. Each starts inside the map, or has its second last pixel inside.
StatusOr<Map> MaxPool(Sequence& sequence, Map map, Sweeps sweeps);

/// The first pixel of each window, none of which overhangs.
StatusOr<Map> Pick(Sequence& sequence, Map map, const Sweeps& sweeps);

/// The channels of maps of one size, one after the other and in one place on their canvases. They may be in several
/// blocks, which only Convolve with 1x1 windows takes.
StatusOr<Map> Stack(Sequence& sequence, std::span<const Map> maps);

/// The same in one block.
StatusOr<Map> Concatenate(Sequence& sequence, std::span<const Map> maps);

/// The map on a canvas of another height.
Map WithHeight(Sequence& sequence, Map map, int64_t height);

}  // namespace kiln::k210::lowering

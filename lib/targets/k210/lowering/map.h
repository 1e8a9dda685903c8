// A feature map on its canvas in KPU RAM (canvas.h has the picture), and the windowed operations on it: convolution,
// max pooling and subsampling, with their padding.
#pragma once

#include "targets/k210/lowering/stencil.h"

namespace kiln::k210::lowering {

/// Where a map lies along one axis of its canvas.
struct Extent {
  int64_t begin = 0;
  int64_t size = 0;
  /// Whether all don't-care pixels on that side are known to hold the map's `pad_value`, and so can serve as padding.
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

/// A sliding window along one axis. Window i of `count` covers `size` pixels from first + i * stride on. Positions
/// count from the map's first pixel, so `first` is negative where there is padding.
struct Sweep {
  int64_t count = 0;
  int64_t first = 0;
  int64_t size = 1;
  int64_t stride = 1;

  int64_t end() const { return first + (count - 1) * stride + size; }
  /// The least size of the input's canvas from which layers can give the result.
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

/// A crop or a strided slice: the first pixel of each window, none of which overhangs the map.
StatusOr<Map> Pick(Sequence& sequence, Map map, const Sweeps& sweeps);

/// Lists the channels of maps of one size, after bringing all to one position on one size of canvas. They may still be
/// in several blocks, which only Mix, or Convolve with 1x1 windows, accepts.
StatusOr<Map> Stack(Sequence& sequence, std::span<const Map> maps);

/// The same in one block.
StatusOr<Map> Concatenate(Sequence& sequence, std::span<const Map> maps);

/// Copies the map to a canvas of another height.
Map WithHeight(Sequence& sequence, Map map, int64_t height);

}  // namespace kiln::k210::lowering

// Layers, copies and joins of whole blocks, split to keep within the hardware's limits on channels, weight loads and
// rows.
#pragma once

#include <span>

#include "targets/k210/lowering/sequence.h"

namespace kiln::k210::lowering {

/// The same bytes in a new block.
BlockId CopyOf(Sequence& sequence, BlockId input);

/// A view of the channels of `block` from `first` on, as a map of `shape`. Channel `first` must begin a line.
BlockId ChannelsOf(Sequence& sequence, BlockId block, int64_t first, const MapShape& shape);

/// The same lines as a map of another shape, which must cover them all. Unlike a view, it can be part of a join.
BlockId Reshaped(Sequence& sequence, BlockId block, const MapShape& shape);

/// The same memory as a map in which the 2 or 4 narrow channels that share a line are one channel, a line wide.
inline MapShape AsLines(const MapShape& shape) {
  return {CeilDiv(shape.channels, shape.channels_per_line()), shape.height,
          shape.channels_per_line() > 1 ? kLineBytes : shape.width};
}

/// A concat of channels by placement, with no copy. The parts have one height and layout, and each begins a line.
/// Don't-care channels follow, if it takes them to reach `channels`.
BlockId JoinChannels(Sequence& sequence, std::vector<BlockId> parts, int64_t channels = 0);

/// A range of rows, in every channel of a block.
struct Rows {
  BlockId block;
  int64_t first, count;
};

/// A map of `shape` with these ranges of 4 rows or more stacked at the top, and don't-care rows below. The distance
/// between channels follows from a layer's height, so this takes a small layer for each group of channels that share a
/// line.
BlockId CopyRows(Sequence& sequence, std::span<const Rows> ranges, const MapShape& shape);

/// Adds one layer, or several if it is over the hardware's limits, and gives the result. The input may have any height,
/// and there may be any number of filters. Only a depthwise layer may read more than kMaxChannels. Of the plan's
/// config, the caller sets `kernel`, `depthwise`, `pool` and `pad_value`.
BlockId AddLayer(Sequence& sequence, BlockId input, LayerPlan plan);

}  // namespace kiln::k210::lowering

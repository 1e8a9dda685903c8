// Layers on whole blocks, split to keep within the hardware's limits on channels, weight loads and rows.
#pragma once

#include <span>

#include "targets/k210/lowering/sequence.h"

namespace kiln::k210::lowering {

/// The same bytes in a new block.
BlockId CopyOf(Sequence& sequence, BlockId input);

/// The channels of `block` from `first` on, which must begin a line, as a map of `shape`.
BlockId ChannelsOf(Sequence& sequence, BlockId block, int64_t first, const MapShape& shape);

/// The same lines as a map of another shape, which must cover them all. Unlike a view, it can be part of a join.
BlockId Reshaped(Sequence& sequence, BlockId block, const MapShape& shape);

/// The same lines, with each line's worth of channels as one.
inline MapShape AsLines(const MapShape& shape) {
  return {CeilDiv(shape.channels, shape.channels_per_line()), shape.height,
          shape.channels_per_line() > 1 ? kLineBytes : shape.width};
}

/// Maps of one height and layout as one, with `channels` at the least. Each part's channels begin a line.
BlockId JoinChannels(Sequence& sequence, std::vector<BlockId> parts, int64_t channels = 0);

struct Rows {
  BlockId block;
  int64_t first, count;
};

/// A map of `shape` that has these rows, one range below the other, and then undefined ones. No register sets the
/// distance between channels, so this takes a small layer for each line's worth of channels. A range has 4 rows or
/// more.
BlockId CopyRows(Sequence& sequence, std::span<const Rows> ranges, const MapShape& shape);

/// The layer's result. The plan's config needs its kernel, pool, pad value and whether it is depthwise. The input may
/// have any height and, for a depthwise layer, any number of channels. There may be any number of filters.
BlockId AddLayer(Sequence& sequence, BlockId input, LayerPlan plan);

}  // namespace kiln::k210::lowering

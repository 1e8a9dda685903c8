// Work that treats all channels alike can ignore where one ends and the next begins. A layer is then given a block's
// lines as a few large planes, and needs only a few weights however many channels the map has.
#pragma once

#include "targets/k210/lowering/map.h"

namespace kiln::k210::lowering {

/// `stack` has the channels of `operands` maps, one map after the other. A tap of `mix` names one of those maps, and
/// each filter gives a whole map, pixel by pixel. The result has these one after the other.
StatusOr<Map> Mix(Sequence& sequence, Map stack, int64_t operands, const Stencil& mix);

/// A block of `height` rows, which repeats those of `block` over and over. Their number must divide that height.
StatusOr<BlockId> TileRows(Sequence& sequence, BlockId block, int64_t height);

/// Each pixel as 2x2 pixels. It fails if the map's rows are longer than a line.
StatusOr<Map> Doubled(Sequence& sequence, const Map& map);

}  // namespace kiln::k210::lowering

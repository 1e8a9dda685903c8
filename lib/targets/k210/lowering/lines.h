// Work on a feature map's raw lines of KPU RAM. An op that treats all channels alike can ignore where one ends and the
// next begins. A layer then reads the lines as a few large planes, and needs few weights however many channels there
// are.
#pragma once

#include "targets/k210/lowering/map.h"

namespace kiln::k210::lowering {

/// An elementwise function of several maps. `stack` has the channels of `operands` maps, one map after the other. In
/// `mix`, a tap's channel is the number of an operand, and each filter gives a whole map. The result stacks those maps.
StatusOr<Map> Mix(Sequence& sequence, Map stack, int64_t operands, const Stencil& mix);

/// Repeats the block's rows up to `height`, which must be a multiple of their number.
StatusOr<BlockId> TileRows(Sequence& sequence, BlockId block, int64_t height);

/// Nearest upsampling by 2. It fails if the map's rows are longer than a line.
StatusOr<Map> Doubled(Sequence& sequence, const Map& map);

}  // namespace kiln::k210::lowering

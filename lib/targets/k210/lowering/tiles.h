// Spatial tiling, for an operation that KPU RAM or its layouts cannot hold. The CPU cuts and pads the operands, the KPU
// runs the tiles one after another, and the CPU joins the results.
#pragma once

#include "targets/k210/lowering/emitter.h"
#include "targets/k210/lowering/operation.h"

namespace kiln::k210::lowering {

/// The result is left in KPU RAM if one tile is enough, and is otherwise in main memory.
using Placed = std::variant<Map, Value*>;

/// `operands` are in main memory.
StatusOr<Placed> RunInTiles(Emitter& emitter, const Operation& operation, std::span<Value* const> operands,
                            int64_t macs);

}  // namespace kiln::k210::lowering

// Stencil layer.
#pragma once

#include "targets/k210/lowering/stencil.h"

namespace kiln::k210::lowering {

/// The planes that a stencil reads, in one block, and for each plane of the input its channel there.
struct Operand {
  BlockId block;
  std::vector<int64_t> channels;
  int64_t first, end;
};

StatusOr<Operand> GatherOperand(Sequence& sequence, const Canvas& listed, const Stencil& stencil);

/// A layer has one activation table, so each group of filters takes its own layer. They write side by side.
StatusOr<Canvas> AsLayerForEachGroup(Sequence& sequence, const Canvas& input, const Stencil& stencil);

}  // namespace kiln::k210::lowering

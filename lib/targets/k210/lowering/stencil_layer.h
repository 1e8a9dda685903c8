// The base case of stencil.cc's search: a stencil that fits the hardware's kernel, as a dense, pointwise or depthwise
// layer.
#pragma once

#include "targets/k210/lowering/stencil.h"

namespace kiln::k210::lowering {

/// A layer's input: channels `first` to `end` of one block.
struct Operand {
  BlockId block;
  /// For each plane of the canvas that is read, its channel in the block.
  std::vector<int64_t> channels;
  int64_t first, end;
};

/// Brings the planes that the stencil reads into one block.
StatusOr<Operand> GatherOperand(Sequence& sequence, const Canvas& listed, const Stencil& stencil);

/// For taps within one pixel, at stride 1 or 2. A layer has one activation table, so each group of filters takes a
/// layer of its own. They write side by side.
StatusOr<Canvas> AsLayerForEachGroup(Sequence& sequence, const Canvas& input, const Stencil& stencil);

}  // namespace kiln::k210::lowering

// Decomposes a stencil, which is a convolution of any size and sparsity on a canvas, into a short chain of KPU layers.
// One layer does the arithmetic, so the result is rounded once. The others copy bytes exactly, to bring far taps within
// its 3x3 kernel or to subsample its result. The cost model chooses among the decompositions.
#pragma once

#include <array>
#include <limits>

#include "targets/k210/lowering/canvas.h"

namespace kiln::k210::lowering {

struct Interval {
  int64_t begin = 0;
  int64_t end = std::numeric_limits<int32_t>::max();
};

/// Output pixel p has its window's origin at input pixel stride * p. Beyond the canvas the input is `zero`.
struct Stencil {
  std::vector<Filter> filters;
  std::shared_ptr<const Curve> curve;
  int64_t zero = 0;
  /// A power of two.
  int64_t stride = 1;
  /// A pool after the curve, at stride 1 only.
  PoolType pool = PoolType::kNone;
  /// The rows and columns of the result that must be right, before any pool. The rest are don't-care.
  std::array<Interval, 2> needed;
  /// Whether filter i has to make channel i of the result's block.
  bool in_order = false;
  /// If there are any, each group of filters has its own in place of `curve`.
  std::vector<std::shared_ptr<const Curve>> group_curves;

  /// One filter for each tap, that copies the byte there.
  static Stencil Copying(std::span<const Tap> taps, int64_t zero);
  /// The same for each of the first channels, at one offset.
  static Stencil Copying(int64_t channels, int64_t zero, std::array<int64_t, 2> offset = {});
};

/// How far the farthest tap lies from its window's origin, along either axis.
int64_t Radius(const Stencil& stencil);
/// Whether the stencil is depthwise: each filter reads one channel, which no other filter reads.
bool IsOneToOne(const Stencil& stencil);

/// Adds the cheapest layers for the stencil, and gives a plane for each filter, all in one block. The result must have
/// at least 4 rows and columns. It fails if a filter needs more channels than a layer can read.
StatusOr<Canvas> Apply(Sequence& sequence, const Canvas& input, const Stencil& stencil);

/// The same planes in one block. Their blocks are joined in place if they can be and have few gaps, and copied if not.
StatusOr<Canvas> InOneBlock(Sequence& sequence, Canvas canvas);

}  // namespace kiln::k210::lowering

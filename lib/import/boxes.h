// What the formats' detection operators share. A box is its two minimum coordinates and then its two maximum ones.
#pragma once

#include "import/expression.h"

namespace kiln {

/// Boxes from any two opposite corners, which lie along the last axis.
Expr InOrder(ModelBuilder& builder, const Expr& corners);
/// Boxes from their centres and sizes, which are each [..., 2].
Expr BoxesAround(ModelBuilder& builder, const Expr& centres, const Expr& sizes);

/// The indices of what SelectBoxes kept, in its order, as open vectors (lengths/lengths.h).
struct KeptBoxes {
  Expr sample, class_index, box;

  KeptBoxes At(const Expr& places) const { return {sample.At(places), class_index.At(places), box.At(places)}; }
};
/// Non-maximum suppression. The limit of `select` may exceed the number of boxes.
KeptBoxes SuppressOverlaps(ModelBuilder& builder, SelectBoxes select, const Built& boxes, const Built& scores,
                           const Built& iou_threshold, const Built& score_threshold);

/// The kept boxes' scores, from the [1, C, N] scores of a single sample.
Expr ScoresOf(const KeptBoxes& kept, const Expr& scores);
/// Top-k: the indices of the `most` highest scores of an open vector, highest first.
Expr BestOf(ModelBuilder& builder, const Expr& scores, int64_t most);

}  // namespace kiln

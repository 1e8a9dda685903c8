// What the formats' detection operators share. A box is two least coordinates and then the two greatest.
#pragma once

#include "import/expression.h"

namespace kiln {

/// From any two opposite corners. Boxes lie along the last axis.
Expr InOrder(ModelBuilder& builder, const Expr& corners);
/// From [..., 2] of each.
Expr BoxesAround(ModelBuilder& builder, const Expr& centres, const Expr& sizes);

/// What SelectBoxes kept, as open vectors, in its order.
struct KeptBoxes {
  Expr sample, class_index, box;

  KeptBoxes At(const Expr& places) const { return {sample.At(places), class_index.At(places), box.At(places)}; }
};
/// Its limit may be more than the number of boxes.
KeptBoxes SuppressOverlaps(ModelBuilder& builder, SelectBoxes select, const Built& boxes, const Built& scores,
                           const Built& iou_threshold, const Built& score_threshold);

/// Their scores, from the [1, C, N] of a single sample.
Expr ScoresOf(const KeptBoxes& kept, const Expr& scores);
/// The places of the `most` best of an open vector, the best first.
Expr BestOf(ModelBuilder& builder, const Expr& scores, int64_t most);

}  // namespace kiln

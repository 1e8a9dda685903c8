#include "import/boxes.h"

#include "import/lengths/lengths.h"

namespace kiln {

Expr InOrder(ModelBuilder& builder, const Expr& corners) {
  const int64_t last = corners.ok() ? (*corners)->type().rank() - 1 : 0;
  const Expr a = corners.Part(last, 0, 2), b = corners.Part(last, 2, 2);
  return {builder, builder.Add(Concat{last}, {Min(a, b), Max(a, b)})};
}

Expr BoxesAround(ModelBuilder& builder, const Expr& centres, const Expr& sizes) {
  const Expr half = sizes * 0.5;
  return {builder, builder.Add(Concat{half.ok() ? (*half)->type().rank() - 1 : 0}, {centres - half, centres + half})};
}

KeptBoxes SuppressOverlaps(ModelBuilder& builder, SelectBoxes select, const Built& boxes, const Built& scores,
                           const Built& iou_threshold, const Built& score_threshold) {
  const Shape shape = WithRank(scores.ok() ? (*scores)->shape() : Shape(), 3);
  select.limit = std::clamp<int64_t>(select.limit, 0, shape.back());
  const Built overlap = builder.ReshapeTo(iou_threshold, {}), least = builder.ReshapeTo(score_threshold, {});
  const Expr kept = Expr(builder, builder.Add(select, {boxes, scores, overlap, least})).Reshaped({-1});
  const Expr places(builder, PositionsOfTrue(builder, -1 < kept));
  const Expr list = places / select.limit;
  return {list / shape[1], list % shape[1], kept.At(places)};
}

Expr ScoresOf(const KeptBoxes& kept, const Expr& scores) {
  return scores.ok() ? scores.Reshaped({-1}).At(kept.class_index * (*scores)->shape().back() + kept.box) : scores;
}

Expr BestOf(ModelBuilder& builder, const Expr& scores, int64_t most) {
  return {builder, TopIndicesOf(builder, scores, 0, Min(LengthOf(builder, scores, 0), most))};
}

}  // namespace kiln

// Detectors' post-processing operators. Each gives lists of a fixed capacity, with zeros beyond a count.
#include <cmath>

#include <flatbuffers/flexbuffers.h>

#include "import/boxes.h"
#include "import/lengths/lengths.h"
#include "import/tflite/operators.h"

namespace kiln::tflite_import {
namespace {

// SelectBoxes asks whether a threshold is exceeded, and TFLite sometimes whether it is reached.
Value* JustBelow(ModelBuilder& builder, float threshold) {
  return builder.Scalar(std::nextafter(threshold, -INFINITY));
}

StatusOr<float> KnownNumber(ModelBuilder& builder, const Built& value, std::string_view role) {
  KILN_ASSIGN_OR_RETURN(const Tensor known, builder.Known(Expr(builder, value).As(DType::kFloat32).Reshaped({}), role));
  return known.values<float>()[0];
}

template <bool kGivesScores>
StatusOr<Values> NonMaxSuppression(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* corners, OfRank(node.input(0), 2, "boxes"));
  KILN_ASSIGN_OR_RETURN(Value* given, OfRank(node.input(1), 1, "scores"));
  KILN_ASSIGN_OR_RETURN(const int64_t limit, KnownSize(builder, node.input(2), "limit"));
  KILN_ASSIGN_OR_RETURN(const float overlap, KnownNumber(builder, node.input(3), "IoU threshold"));
  KILN_ASSIGN_OR_RETURN(const float sigma, kGivesScores ? KnownNumber(builder, node.input(5), "sigma") : 0.0F);
  if (sigma != 0 || !(overlap > 0))
    return Unsupported("soft suppression (Soft-NMS), and an IoU threshold of 0, are not supported");
  if (limit < 0) return Invalid("its limit is negative");
  const Expr boxes = InOrder(builder, {builder, corners}).Reshaped({1, -1, 4}),
             scores = Expr(builder, given).Reshaped({1, 1, -1});
  const KeptBoxes kept = SuppressOverlaps(builder, {limit}, boxes, scores, JustBelow(builder, overlap), node.input(4));
  Values results(kGivesScores ? 3 : 2);
  KILN_ASSIGN_OR_RETURN(results[0], Filled(builder, kept.box, 0, limit));
  if (kGivesScores) {
    KILN_ASSIGN_OR_RETURN(results[1], Filled(builder, ScoresOf(kept, scores), 0, limit));
  }
  KILN_ASSIGN_OR_RETURN(results.back(), LengthOf(builder, kept.box, 0));
  return results;
}

struct PostProcessOptions {
  int64_t most_boxes, classes_per_box, boxes_per_class, classes;
  bool suppresses_by_class;
  float score_threshold, iou_threshold;
  std::vector<float> scales;  // y, x, height and width.
};

StatusOr<PostProcessOptions> ReadPostProcessOptions(ByteView stored) {
  const Bytes aligned(stored.begin(), stored.end());
  std::vector<uint8_t> seen;  // Without this tracker, shared subtrees could make verifying slow.
  if (!flexbuffers::VerifyBuffer(aligned.data(), aligned.size(), &seen))
    return Invalid("its options are missing or damaged");
  const flexbuffers::Map map = flexbuffers::GetRoot(aligned.data(), aligned.size()).AsMap();
  // Anything but a number is taken as absent, since the library would follow it to convert it.
  const auto number = [&](const char* key, double fallback = 0) {
    return map[key].IsNumeric() ? map[key].AsDouble() : map[key].IsBool() ? (map[key].AsBool() ? 1 : 0) : fallback;
  };
  const auto count = [&](const char* key, double fallback = 0) {
    const double given = number(key, fallback);
    return given >= 1 && given <= kMaxTensorBytes ? static_cast<int64_t>(given) : 0;
  };
  const auto real = [&](const char* key) { return static_cast<float>(number(key)); };
  return PostProcessOptions{count("max_detections"),
                            count("max_classes_per_detection"),
                            count("detections_per_class", 100),
                            count("num_classes"),
                            number("use_regular_nms") != 0,
                            real("nms_score_threshold"),
                            real("nms_iou_threshold"),
                            {real("y_scale"), real("x_scale"), real("h_scale"), real("w_scale")}};
}

// The end of an SSD from the Object Detection API: boxes, classes, scores and their number.
StatusOr<Values> DetectionPostProcess(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const PostProcessOptions options, ReadPostProcessOptions(node.custom_options));
  KILN_ASSIGN_OR_RETURN(Value* encoded, OfRank(node.input(0), 3, "boxes"));
  KILN_ASSIGN_OR_RETURN(Value* predictions, OfRank(node.input(1), 3, "scores"));
  const int64_t anchors = predictions->shape()[1], background = predictions->shape()[2] - options.classes;
  const int64_t each = options.suppresses_by_class ? 1 : options.classes_per_box;
  if (options.classes == 0 || each == 0 || each > options.classes || (background != 0 && background != 1))
    return Invalid("its options do not fit scores %s", ToString(predictions->shape()));
  if (predictions->shape()[0] != 1) return Invalid("it takes a batch of 1, not %d", predictions->shape()[0]);

  const Expr priors = Expr(builder, node.input(2)).As(DType::kFloat32), sizes = priors.Part(1, 2, 2);
  const Expr moves = Expr(builder, encoded).As(DType::kFloat32).Part(2, 0, 4).Reshaped({anchors, 4}) /
                     Expr(builder, builder.Constant(Tensor::Of({4}, options.scales)));
  const Expr boxes = BoxesAround(builder, moves.Part(1, 0, 2) * sizes + priors.Part(1, 0, 2),
                                 moves.Part(1, 2, 2).Then(Unary::Kind::kExp) * sizes);
  const Expr table = Expr(builder, predictions)
                         .Part(2, background, options.classes)
                         .As(DType::kFloat32)
                         .Reshaped({anchors, options.classes});

  // Either each class is suppressed on its own, or each box competes with its best score.
  const Expr scores =
      (options.suppresses_by_class ? table.Transposed({1, 0}) : table.Then(Reduce{Reduce::Kind::kMax, {1}}))
          .Reshaped({1, -1, anchors});
  KeptBoxes kept =
      SuppressOverlaps(builder, {options.suppresses_by_class ? options.boxes_per_class : options.most_boxes},
                       boxes.Reshaped({1, anchors, 4}), scores, builder.Scalar(options.iou_threshold),
                       JustBelow(builder, options.score_threshold));
  if (options.suppresses_by_class) kept = kept.At(BestOf(builder, ScoresOf(kept, scores), options.most_boxes));
  const Expr box = kept.box.Reshaped({-1, 1});
  const Expr classes =
      options.suppresses_by_class ? kept.class_index.Reshaped({-1, 1}) : table.At(kept.box).Then(TopIndices{1, each});
  const Expr found[] = {boxes.At(box + Expr(builder, Iota(builder, {each}, 0))), classes.As(DType::kFloat32),
                        table.Reshaped({-1}).At(box * options.classes + classes)};

  const int64_t capacity = options.most_boxes * std::max<int64_t>(options.classes_per_box, 1);
  Values results;
  for (const Expr& list : found) {
    const Shape shape = results.empty() ? Shape{1, -1, 4} : Shape{1, -1};
    KILN_ASSIGN_OR_RETURN(results.emplace_back(), Filled(builder, list.Reshaped(shape), 1, capacity));
  }
  KILN_ASSIGN_OR_RETURN(results.emplace_back(), LengthOf(builder, kept.box, 0).As(DType::kFloat32).Reshaped({1}));
  return results;
}

}  // namespace

OperatorRows DetectionOperators() {
  using enum schema::BuiltinOperator;
  return {
      {CUSTOM, DetectionPostProcess, {}, "TFLite_Detection_PostProcess", true},
      {NON_MAX_SUPPRESSION_V4, NonMaxSuppression<false>},
      {NON_MAX_SUPPRESSION_V5, NonMaxSuppression<true>, "No soft suppression."},
  };
}

}  // namespace kiln::tflite_import

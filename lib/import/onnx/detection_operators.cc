// The steps inside a detector that work on its boxes.
#include <cfloat>
#include <cmath>

#include "import/boxes.h"
#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

Built NonMaxSuppression(OnnxNode& node, ModelBuilder& builder) {
  const auto given_or = [&](size_t index, Value* fallback) {
    return node.optional_input(index) != nullptr ? node.optional_input(index) : fallback;
  };
  KILN_ASSIGN_OR_RETURN(const Ints limit,
                        builder.KnownInts(builder.ReshapeTo(given_or(2, builder.Integer(0)), {}), "limit"));
  const Expr given(builder, node.input(0));
  const Expr boxes = node.Flag("center_point_box") ? BoxesAround(builder, given.Part(2, 0, 2), given.Part(2, 2, 2))
                                                   : InOrder(builder, given);
  // Without a threshold, even a score of minus infinity passes.
  const Expr scores(builder, node.input(1));
  const KeptBoxes kept = SuppressOverlaps(
      builder, {limit[0]}, boxes, node.optional_input(4) != nullptr ? scores : scores.Then(Clamp{{.min = -FLT_MAX}}),
      given_or(3, builder.Scalar(0)), given_or(4, builder.Scalar(-INFINITY)));
  const auto column = [](const Expr& numbers) {
    return numbers.ok() ? numbers.Reshaped({(*numbers)->shape()[0], 1}) : numbers;
  };
  return builder.Add(Concat{1}, {column(kept.sample), column(kept.class_index), column(kept.box)});
}

Built RoiAlignOperator(OnnxNode& node, ModelBuilder& builder) {
  const std::string mode = node.String("mode", "avg");
  const std::string corners =
      node.String("coordinate_transformation_mode", node.opset() < 16 ? "output_half_pixel" : "half_pixel");
  if (mode != "avg" && mode != "max") return Invalid("mode %s is unknown", Quoted(mode));
  if (corners != "half_pixel" && corners != "output_half_pixel")
    return Invalid("coordinate_transformation_mode %s is unknown", Quoted(corners));
  const bool is_centred = corners == "half_pixel";
  const Expr scaled = Expr(builder, node.input(1)) * node.Float("spatial_scale", 1) - (is_centred ? 0.5 : 0);
  const Expr start = scaled.Part(1, 0, 2), size = scaled.Part(1, 2, 2) - start;
  const Built regions = builder.Add(Concat{1}, {start, is_centred ? size : Max(size, 1)});
  const Built maps = builder.Transposed(builder.AsMap(node.input(0), Layout::kNchw), NchwToNhwc());
  const RoiAlign align{node.Int("output_height", 1), node.Int("output_width", 1),
                       std::max<int64_t>(node.Int("sampling_ratio", 0), 0), mode == "max"};
  const Built pooled = builder.Add(align, {maps, regions, builder.Cast(node.input(2), DType::kInt64)});
  return builder.Transposed(builder.AsMap(pooled, Layout::kNhwc), NhwcToNchw());
}

}  // namespace

OperatorTable DetectionOperators() {
  return {
      {"NonMaxSuppression", NonMaxSuppression},
      {"RoiAlign", RoiAlignOperator},
  };
}

}  // namespace kiln::onnx_import

// The layers that SSD added to Caffe. Boxes are left, top, right and bottom, as fractions of the picture.
#include <cfloat>
#include <cmath>
#include <numeric>

#include "import/boxes.h"
#include "import/caffe/layer.h"
#include "import/lengths/lengths.h"
#include "kiln/base/text.h"

namespace kiln::caffe_import {
namespace {

// The width and height of each prior of a cell, in pixels.
StatusOr<std::vector<std::array<double, 2>>> SizesOfPriors(const Message& parameters) {
  constexpr size_t kMostNumbers = 64;
  const auto least = parameters.Numbers<double>("min_size"), most = parameters.Numbers<double>("max_size");
  if (least.empty() || (!most.empty() && most.size() != least.size()))
    return Invalid("it needs a min_size, and no max_size or one for each");
  if (least.size() + parameters.All("aspect_ratio").size() > kMostNumbers)
    return TooLarge("it has over %d sizes and ratios; use fewer", kMostNumbers);
  std::vector<double> ratios = {1};
  for (const double ratio : parameters.Numbers<double>("aspect_ratio")) {
    if (std::ranges::any_of(ratios, [&](double other) { return std::abs(ratio - other) < 1e-6; })) continue;
    ratios.push_back(ratio);
    if (parameters.Flag("flip", true)) ratios.push_back(1 / ratio);
  }
  std::vector<std::array<double, 2>> sizes;
  for (size_t i = 0; i < least.size(); ++i) {
    const double side = std::trunc(least[i]);  // As SSD does.
    sizes.push_back({side, side});
    if (!most.empty()) sizes.emplace_back().fill(std::sqrt(side * std::trunc(most[i])));
    for (const double ratio : std::span(ratios).subspan(1))
      sizes.push_back({side * std::sqrt(ratio), side / std::sqrt(ratio)});
  }
  return sizes;
}

// A constant: [1, 2, 4 * priors], which is their boxes and then their variances.
Built PriorBox(const CaffeLayer& layer) {
  const Message& parameters = layer.parameters;
  KILN_ASSIGN_OR_RETURN(const Shape map, MapShape(layer.input(0)));
  KILN_ASSIGN_OR_RETURN(const Shape picture, MapShape(layer.input(1)));
  KILN_ASSIGN_OR_RETURN(const auto sizes, SizesOfPriors(parameters));
  std::vector<float> variances = parameters.Numbers<float>("variance");
  if (variances.size() <= 1) variances.assign(4, static_cast<float>(parameters.Real("variance", 0.1)));
  if (variances.size() != 4) return Invalid("it needs one variance, or four");
  const Shape all = {map[2], map[3], std::ssize(sizes), 4};
  KILN_RETURN_IF_ERROR(layer.builder.ReserveTable({2, ElementCount(all)}));

  std::array<double, 2> extent{}, step{};  // x, then y.
  for (const size_t axis : {0, 1}) {
    const auto or_else = [](double given, double fallback) { return given != 0 ? given : fallback; };
    extent[axis] = or_else(parameters.Real(axis == 0 ? "img_w" : "img_h", parameters.Real("img_size", 0)),
                           static_cast<double>(picture[3 - axis]));
    step[axis] = or_else(parameters.Real(axis == 0 ? "step_w" : "step_h", parameters.Real("step", 0)),
                         extent[axis] / static_cast<double>(map[3 - axis]));
  }
  const double offset = parameters.Real("offset", 0.5);
  const Range range = parameters.Flag("clip") ? Range{0, 1} : Range{};
  std::vector<float> numbers;
  ForEachIndex(all, [&](const Shape& at) {
    const int64_t axis = at[3] % 2;
    const double centre = (static_cast<double>(at[1 - axis]) + offset) * step[axis], half = sizes[at[2]][axis] / 2;
    numbers.push_back(range.Clamp(static_cast<float>((at[3] < 2 ? centre - half : centre + half) / extent[axis])));
  });
  for (int64_t i = 0; i < ElementCount(all); ++i) numbers.push_back(variances[i % 4]);
  return layer.builder.Constant(Tensor::Of({1, 2, ElementCount(all)}, numbers));
}

// [samples, priors, 4]
Built DecodedBoxes(const CaffeLayer& layer, int64_t samples, int64_t count) {
  const Expr table = layer.input(2).Reshaped({2, count, 4}), priors = table.Part(0, 0, 1);
  const Expr given = layer.input(0).Reshaped({samples, count, 4});
  const Expr moves = layer.parameters.Flag("variance_encoded_in_target") ? given : given * table.Part(0, 1, 1);
  const Expr low = priors.Part(2, 0, 2), high = priors.Part(2, 2, 2), sizes = high - low;
  const std::string code = layer.parameters.Text("code_type", "CORNER");
  if (code == "CORNER") return priors + moves;
  if (code == "CORNER_SIZE") return priors + moves * Expr(layer.builder, layer.builder.Add(Concat{2}, {sizes, sizes}));
  if (code != "CENTER_SIZE") return Invalid("code_type %s is unknown", Quoted(code));
  return BoxesAround(layer.builder, moves.Part(2, 0, 2) * sizes + (low + high) / 2,
                     moves.Part(2, 2, 2).Then(Unary::Kind::kExp) * sizes);
}

// The rows of one sample, by class and then by score. `boxes` is [1, priors, 4], and `scores` [1, labels, priors].
Built DetectionsOf(const CaffeLayer& layer, int64_t sample, const Expr& boxes, const Expr& scores, const Expr& labels) {
  ModelBuilder& builder = layer.builder;
  const Message &parameters = layer.parameters, &nms = parameters.Nested("nms_param");
  const auto or_all = [](int64_t limit) { return limit >= 0 ? std::min(limit, kMaxTensorBytes) : kMaxTensorBytes; };
  const int64_t candidates = or_all(nms.Int("top_k", -1)), most = or_all(parameters.Int("keep_top_k", -1));
  KeptBoxes kept =
      SuppressOverlaps(builder, {std::min(candidates, most), candidates}, boxes, scores,
                       builder.Scalar(static_cast<float>(nms.Real("nms_threshold", 0.3))),
                       builder.Scalar(static_cast<float>(parameters.Real("confidence_threshold", -FLT_MAX))));
  const Expr best = BestOf(builder, ScoresOf(kept, scores), most);
  kept = kept.At(best.At(TopIndicesOf(builder, best, 0, LengthOf(builder, best, 0), /*largest=*/false)));
  const auto column = [](const Expr& numbers) { return numbers.As(DType::kFloat32).Reshaped({-1, 1}); };
  return builder.Add(Concat{1}, {column(kept.sample + sample), column(labels.At(kept.class_index)),
                                 column(ScoresOf(kept, scores)), boxes.Reshaped({-1, 4}).At(kept.box)});
}

// [1, 1, detections, 7]: the sample, the class, the score and the box.
Built DetectionOutput(const CaffeLayer& layer) {
  ModelBuilder& builder = layer.builder;
  const Message &parameters = layer.parameters, &nms = parameters.Nested("nms_param");
  if (!parameters.Flag("share_location", true) || nms.Real("eta", 1) != 1 || !nms.unknown.empty())
    return Unsupported("share_location: false, an eta other than 1, and unknown fields of nms_param are not supported");
  KILN_ASSIGN_OR_RETURN(const Value* priors, layer.input(2));
  KILN_RETURN_IF_ERROR(ExpectAxis(layer.bottoms[0]->type(), 0));
  const int64_t samples = layer.shape()[0], count = priors->type().element_count() / 8,
                classes = parameters.Int("num_classes", 0);
  if (classes < 1 || count < 1) return Invalid("it needs classes and priors");
  KILN_ASSIGN_OR_RETURN(Value* given, layer.input(1).Reshaped({samples, count, classes}).Transposed({0, 2, 1}));
  KILN_RETURN_IF_ERROR(builder.ReserveTable({samples, 1 << 16}));  // The charge for each sample's nodes.
  KILN_RETURN_IF_ERROR(builder.ReserveTable({classes}));

  Expr boxes(builder, DecodedBoxes(layer, samples, count));
  if (parameters.Flag("clip")) boxes = boxes.Then(Clamp{{0, 1}});
  Ints labels(classes);
  std::iota(labels.begin(), labels.end(), 0);
  std::erase(labels, parameters.Int("background_label_id", 0));
  if (labels.empty()) return Invalid("it has no class but the background");
  const Expr scores = Expr(builder, given).Then(Take{1, labels});
  const Expr numbers(builder, builder.Constant(Tensor::Of({std::ssize(labels)}, labels)));
  Values lists;
  for (int64_t sample = 0; sample < samples; ++sample) {
    KILN_ASSIGN_OR_RETURN(lists.emplace_back(),
                          DetectionsOf(layer, sample, boxes.Part(0, sample, 1), scores.Part(0, sample, 1), numbers));
  }
  return builder.ReshapeTo(builder.Add(Concat{0}, lists), {1, 1, -1, 7});
}

}  // namespace

LayerRows DetectionLayers() {
  return {
      {"DetectionOutput", DetectionOutput, "detection_output_param", "With `share_location`, and no `eta`.", 3},
      {"PriorBox", PriorBox, "prior_box_param", {}, 2},
  };
}

}  // namespace kiln::caffe_import

// Recognises the detector options that describe a YOLOv2 region layer, which some firmware can decode itself.
#include <algorithm>
#include <cmath>

#include "kiln/pipeline/for_targets.h"
#include "pipeline/heads.h"
#include "pipeline/ops/formula.h"

namespace kiln::pipeline {
namespace {

// Compares values at a few points, so that any spelling of a formula matches.
bool FormulasAgree(const std::string& a, const std::string& b) {
  const StatusOr<Formula> first = Formula::Parse(a), second = Formula::Parse(b);
  return first.ok() && second.ok() && std::ranges::all_of(std::array{-2.0F, 0.3F, 1.7F}, [&](float t) {
           const Formula::Variables at = {t, 3 + t, 16, 40 + t, 10, 160};
           return std::abs(first->Evaluate(at) - second->Evaluate(at)) < 1e-3F;
         });
}

}  // namespace

std::optional<YoloV2Head> YoloV2Head::Of(const OptionValues& options, std::span<const TensorInfo> inputs,
                                         std::span<const TensorInfo> outputs) {
  const StatusOr<Settings> settings = Settings::Of(options, {});
  const StatusOr<Extent> image = ImageSize(inputs);
  if (!settings.ok() || !image.ok() || !settings->suppresses() || outputs.size() != 1 || settings->strides.size() != 1)
    return std::nullopt;
  const StatusOr<Heads> heads = FindHeads(*settings, *image, outputs);
  if (!heads.ok()) return std::nullopt;
  const DetPost& post = heads->post;
  const DecodeBoxes& decode = settings->decode;
  const int64_t stride = settings->strides[0];
  YoloV2Head head{image->width / stride, image->height / stride, post.sizes[DetPost::kClasses]};
  for (const AnchorSize anchor : settings->anchors[0])
    head.anchors.insert(head.anchors.end(),
                        {anchor.width / static_cast<float>(stride), anchor.height / static_cast<float>(stride)});

  const int64_t cells = head.width * head.height;
  const bool layout_matches =
      outputs[0].type.shape == Shape{1, std::ssize(post.cells) * (5 + head.classes), head.height, head.width} &&
      post.view(0, DetPost::kBox).first == 0 && post.view(0, DetPost::kObjectness).first == 4 * cells &&
      post.view(0, DetPost::kClasses).first == 5 * cells && image->width % stride + image->height % stride == 0;
  const bool score_matches = post.objectness.function == ScoreFunction::kSigmoid && post.objectness.power == 1 &&
                             post.classes.function == ScoreFunction::kSoftmax && post.classes.power == 1 &&
                             !post.background;
  const bool decoding_matches = !decode.corners && !decode.y_first && settings->nms().per_class &&
                                FormulasAgree(decode.first, "(cell + sigmoid(t)) * stride") &&
                                FormulasAgree(decode.second, "anchor * exp(t)");
  return layout_matches && score_matches && decoding_matches ? std::optional(head) : std::nullopt;
}

}  // namespace kiln::pipeline

#include "kiln/pipeline/detections.h"

#include <algorithm>

#include "kiln/pipeline/info.h"
#include "pipeline/ops/detection.h"

namespace kiln {
namespace {

bool GivesBoxes(const PipelineInfo& pipeline) {
  return pipeline.detector && std::ranges::any_of(pipeline.steps, [](const PipelineInfo::Step& step) {
           return step.op == DecodeBoxes::kInfo.name && step.where == PipelineInfo::Site::kNetwork;
         });
}

}  // namespace

bool Detections::AreGivenBy(const NetInfo& info) { return GivesBoxes(PipelineInfo::Of(info).value_or(PipelineInfo())); }

StatusOr<Detections> Detections::Of(const NetInfo& info, std::span<const Tensor> outputs, int64_t picture) {
  constexpr int64_t kRowHeader = DecodeBoxes::kRowHeader;
  KILN_ASSIGN_OR_RETURN(const PipelineInfo pipeline, PipelineInfo::Of(info));
  if (!pipeline.detector || !GivesBoxes(pipeline)) return BadUsage("the network gives no boxes");
  const PipelineInfo::Detector& detector = *pipeline.detector;
  const Shape shape = WithRank(outputs.empty() ? Shape() : outputs[0].shape(), 3);
  const int64_t batch = shape[0], capacity = shape[1], row_size = shape[2];
  const TensorType numbers{DType::kInt32, {batch}};
  if (outputs.size() < 3 || outputs[0].dtype() != DType::kFloat32 || shape.size() != 3 || row_size < kRowHeader ||
      outputs[1].type() != numbers || outputs[2].type() != numbers || detector.keypoints < 0 ||
      detector.keypoints > (row_size - kRowHeader) / 2) {
    return Invalid("the outputs are not the detections, count and overflow flag that the network's description gives");
  }
  if (picture < 0 || picture >= batch) return BadUsage("there is no picture %d in a batch of %d", picture, batch);
  Detections detections{.overflow = outputs[2].values<int32_t>()[picture] != 0};
  for (int64_t i = 0; i < std::min<int64_t>(outputs[1].values<int32_t>()[picture], capacity); ++i) {
    const std::span<const float> row =
        outputs[0].values<float>().subspan((picture * capacity + i) * row_size, row_size);
    if (!(row[5] >= 0 && row[5] < static_cast<float>(detector.classes))) return Invalid("a detection has no class");
    const auto index = static_cast<int64_t>(row[5]);
    Detection& one = detections.found.emplace_back(
        Detection{{row[0], row[1], row[2], row[3]},
                  row[4],
                  index,
                  index < std::ssize(detector.labels) ? detector.labels[index] : Formatted("class %d", index)});
    for (int64_t k = 0; k < detector.keypoints; ++k) {
      const int64_t size = (row_size - kRowHeader) / detector.keypoints;
      one.keypoints.emplace_back(row.begin() + kRowHeader + k * size, row.begin() + kRowHeader + (k + 1) * size);
    }
  }
  return detections;
}

void Detections::MapToPicture(const TensorInfo& input, int64_t width, int64_t height) {
  const FittedArea area = FittedArea::For(width, height, input.width(), input.height(), input.fit);
  const auto map = [&](float& x, float& y) {
    x = x * area.x_scale() + static_cast<float>(area.left);
    y = y * area.y_scale() + static_cast<float>(area.top);
  };
  for (Detection& one : found) {
    map(one.box[0], one.box[1]);
    map(one.box[2], one.box[3]);
    for (std::vector<float>& point : one.keypoints) map(point[0], point[1]);
  }
}

}  // namespace kiln

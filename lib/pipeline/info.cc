#include "kiln/pipeline/info.h"

#include "base/json.h"

namespace kiln {

constexpr std::string_view kSection = "pipeline";

// The JSON library finds these by argument-dependent lookup, so they stand in the types' own namespace.

static std::string_view Name(PipelineInfo::Site site) {
  constexpr std::string_view kNames[] = {"network", "folded", "caller"};
  return kNames[static_cast<size_t>(site)];
}

static void to_json(Json& json, const PipelineInfo::Step& step) {
  json = {{"op", step.op}, {"where", Name(step.where)}, {"detail", step.detail}};
}

static void from_json(const Json& json, PipelineInfo::Step& step) {
  using enum PipelineInfo::Site;
  step = {json.at("op"), ParseEnum({kNetwork, kFolded, kCaller}, json.at("where")), json.at("detail")};
}

static void to_json(Json& json, const PipelineInfo::Head& head) {
  json = {{"cells", head.cells}, {"bits", head.bits}};
  if (head.bits == 32) return;
  json.update({{"scale", head.scale}, {"zero_point", head.zero_point}, {"threshold", head.threshold}});
}

static void from_json(const Json& json, PipelineInfo::Head& head) {
  head = {json.at("cells"), json.at("bits"), json.value("scale", 1.0F), json.value("zero_point", 0),
          json.value("threshold", 0)};
}

static void to_json(Json& json, const PipelineInfo::Detector& detector) {
  json = {{"score_threshold", detector.score_threshold},
          {"iou_threshold", detector.iou_threshold},
          {"capacity", detector.capacity},
          {"classes", detector.classes},
          {"keypoints", detector.keypoints},
          {"heads", detector.heads},
          {"labels", detector.labels}};
  if (!detector.tensors.empty()) json["tensors"] = detector.tensors;
}

static void from_json(const Json& json, PipelineInfo::Detector& detector) {
  detector = {json.at("score_threshold"), json.at("iou_threshold"), json.at("capacity"), json.at("classes"),
              json.at("keypoints")};
  json.at("heads").get_to(detector.heads);
  json.at("labels").get_to(detector.labels);
  GetIfPresent(json, "tensors", detector.tensors);
}

static void to_json(Json& json, const PipelineInfo& pipeline) {
  json = {{"steps", pipeline.steps}, {"options", pipeline.options}};
  if (pipeline.detector) json["detector"] = *pipeline.detector;
  if (!pipeline.labels.empty()) json["labels"] = pipeline.labels;
  if (!pipeline.head_options.empty()) json["head_options"] = pipeline.head_options;
  if (!pipeline.tail.empty()) json["tail"] = pipeline.tail;
}

static void from_json(const Json& json, PipelineInfo& pipeline) {
  json.at("steps").get_to(pipeline.steps);
  json.at("options").get_to(pipeline.options);
  GetIfPresent(json, "labels", pipeline.labels);
  GetIfPresent(json, "head_options", pipeline.head_options);
  GetIfPresent(json, "tail", pipeline.tail);
  if (json.contains("detector")) from_json(json.at("detector"), pipeline.detector.emplace(PipelineInfo::Detector{}));
}

StatusOr<PipelineInfo> PipelineInfo::Of(const NetInfo& info) {
  const auto section = info.sections.find(kSection);
  if (section == info.sections.end()) return PipelineInfo();
  KILN_ASSIGN_OR_RETURN(const Json json, ParseJson(section->second));
  return WithContext(ReadingJson([&]() -> StatusOr<PipelineInfo> { return json.get<PipelineInfo>(); }),
                     "the description of the pipeline is damaged");
}

void PipelineInfo::StoreIn(NetInfo& info) const {
  if (*this != PipelineInfo()) info.sections[std::string(kSection)] = Dump(*this);
}

}  // namespace kiln

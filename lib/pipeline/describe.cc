// Records the pipeline's steps in a NetInfo, and recovers their settings from it.
#include <algorithm>

#include <absl/strings/str_join.h>

#include "kiln/base/text.h"
#include "pipeline/ops/picture.h"
#include "pipeline/pipeline.h"

namespace kiln::pipeline {
namespace {

using Site = PipelineInfo::Site;

std::string SizeText(const Frame& frame) { return Formatted("%dx%d", frame.width, frame.height); }

// The matrix that stretches the frame over the result, as a resize would.
Tensor StretchMatrix(NodeRef<WarpAffine> warp) {
  const Frame frame = warp->source.FrameOf(warp.input()->shape());
  const float x = static_cast<float>(warp->width) / static_cast<float>(frame.width);
  const float y = static_cast<float>(warp->height) / static_cast<float>(frame.height);
  return Tensor::Of<float>({2, 3}, {x, 0, (x - 1) / 2, 0, y, (y - 1) / 2});
}

const ImageMake* SourceOf(const Node& node) {
  if (const auto* resize = node.op().as<Resize>()) return &resize->source;
  if (const auto* warp = node.op().as<WarpAffine>()) return &warp->source;
  return node.op().as<ImageMake>();
}

void DescribeFront(const Graph& graph, const Settings& settings, Site where, PipelineInfo& info) {
  for (const Node* node : graph.order()) {
    const ImageMake* source = SourceOf(*node);
    if (source == nullptr) continue;
    const Frame frame = source->FrameOf(node->input()->shape());
    const Shape& result = node->result()->shape();
    info.steps.push_back({"image_make", where,
                          Formatted("%s frames of %s to %s pixels", SizeText(frame), Name(frame.format),
                                    source->channels == 1 ? "grey" : "RGB")});
    if (node->is<ImageMake>()) continue;
    const std::string how = node->is<Resize>() ? Formatted("%s, %s", ToString(settings.fit), Name(settings.filter))
                                               : "by a matrix that each run gives";
    info.steps.push_back({std::string(node->op().name()), where,
                          Formatted("%s to %dx%d, %s", SizeText(frame), result[2], result[1], how)});
  }
}

// These are compiled in on every target.
void DescribeNormalization(const Graph& graph, const Settings& settings, const Normalization& normalization,
                           PipelineInfo& info) {
  if (!normalization.mean.empty()) {
    info.steps.push_back({"image_make", Site::kNetwork,
                          Formatted("(pixel - %s) / %s", absl::StrJoin(normalization.mean, ","),
                                    absl::StrJoin(normalization.deviation, ","))});
  }
  if (normalization.bgr || !settings.channel_order.empty()) {
    const bool is_left = std::ranges::any_of(
        graph.order(), [](const Node* node) { return NeedsDevice(*node) && node->name == kSwapOrder; });
    info.steps.push_back({std::string(kSwapOrder), is_left ? Site::kNetwork : Site::kFolded,
                          normalization.bgr ? "RGB to BGR" : "channels " + absl::StrJoin(settings.channel_order, ",")});
  }
}

void DescribeBack(const Graph& graph, const Settings& settings, Site where, PipelineInfo& info) {
  const NodeRef<DetPost> post = Find<DetPost>(graph);
  if (!post) return;
  PipelineInfo::Detector detector{.score_threshold = settings.score_threshold,
                                  .iou_threshold = settings.suppresses() ? settings.nms().iou_threshold : 1,
                                  .capacity = post->capacity,
                                  .classes = post->class_count(),
                                  .keypoints = post->sizes[DetPost::kKeypoints] / settings.decode.keypoint_size,
                                  .labels = settings.labels};
  int64_t cells = 0;
  for (size_t i = 0; i < post->cells.size(); ++i) {
    PipelineInfo::Head& head = detector.heads.emplace_back(PipelineInfo::Head{post->cells[i]});
    if (const std::optional<DetPost::Levels> levels = post->GateLevels(i, post.node().input_types())) {
      head = {head.cells, 8, levels->scale, levels->zero_point,
              post->LeastPassingLevel(*levels, settings.score_threshold)};
    }
    cells += head.cells;
  }
  info.detector = std::move(detector);

  info.steps.push_back({"det_post", where, Formatted("the best %d at most of %d cells", post->capacity, cells)});
  if (!settings.decodes()) return;
  const DecodeBoxes& decode = settings.decode;
  info.steps.push_back({"decode_boxes", where,
                        Formatted("%s %s, %s %s", decode.corners ? "min" : "centre", decode.first,
                                  decode.corners ? "max" : "size", decode.second)});
  if (settings.suppresses())
    info.steps.push_back({"nms", where, settings.nms().per_class ? "per class" : "across classes"});
}

OptionValues OptionsOfFile(const PipelineInfo& described) {
  OptionValues options = described.head_options;
  options.insert(described.options.begin(), described.options.end());
  return options;
}

// A classifier may have one more score, for a background that comes first.
Status CheckClassCount(int64_t names, std::span<const TensorInfo> outputs) {
  const auto fits = [&](const TensorInfo& output) {
    if (output.type.dtype == DType::kInt32 || output.type.dtype == DType::kInt64) return true;  // From an arg-max.
    return std::ranges::any_of(output.type.shape, [&](int64_t size) { return size == names || size == names + 1; });
  };
  if (names == 0 || std::ranges::any_of(outputs, fits)) return OkStatus();
  return Invalid("there are %d class names, but no output has so many scores; for a detector, give --detect", names);
}

}  // namespace

void DescribeInputs(const Graph& graph, const Settings& settings, std::span<TensorInfo> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    TensorInfo& input = inputs[i];
    for (const auto [node, operand] : graph.inputs()[i]->result()->uses()) {
      if (const ImageMake* source = SourceOf(*node); source != nullptr && operand == 0) {
        input.pixel_coding = source->FrameOf(input.type.shape).coding();
        // A data set's picture is fitted to the frame as the frame is to the input, but a crop's fraction is applied
        // only once, by the network.
        input.fit = settings.fit.kind == Fit::Kind::kCrop ? Fit{Fit::Kind::kCrop, 1} : settings.fit;
      } else if (node->is<WarpAffine>()) {
        input.default_value = StretchMatrix(NodeRef<WarpAffine>(*node));
      } else if (node->is<DetPost>() && operand == 0) {
        input.default_value = Tensor::Of<float>({1}, {settings.score_threshold});
      } else if (node->is<DetPost>() && operand == 1) {
        input.default_value = Tensor::Of(input.type.shape, std::vector(input.type.shape[0], DetPost::kNoLevel));
      }
    }
  }
}

bool Detects(const OptionValues& options) { return options.contains("detect"); }

Status Describe(const Graph& graph, PipelineInfo described, std::vector<std::string> tensors, const Fit& fit,
                NetInfo& info) {
  KILN_ASSIGN_OR_RETURN(const Settings settings, Settings::Of(OptionsOfFile(described), fit));
  const bool has_ops = Find<DetPost>(graph) ||
                       std::ranges::any_of(graph.order(), [](const Node* node) { return SourceOf(*node) != nullptr; });
  Ends ends;
  if (has_ops) {
    DescribeInputs(graph, settings, info.inputs);
  } else if (settings.takes_frames() || settings.detects()) {
    KILN_ASSIGN_OR_RETURN(ends, Ends::For(settings, info.inputs, info.outputs));
  }
  const Site where = has_ops ? Site::kNetwork : Site::kCaller;
  const std::vector<PipelineInfo::Step> tail = std::exchange(described.steps, {});
  DescribeFront(has_ops ? graph : ends.front, settings, where, described);
  for (const TensorInfo& input : info.inputs) {
    if (input.layout != Layout::kNone) DescribeNormalization(graph, settings, input.normalization, described);
  }
  DescribeBack(has_ops ? graph : ends.back, settings, where, described);

  described.steps.insert(described.steps.end(), tail.begin(), tail.end());
  if (described.detector) {
    described.detector->tensors = std::move(tensors);
  } else {
    KILN_RETURN_IF_ERROR(CheckClassCount(std::ssize(settings.labels), info.outputs));
    described.labels = settings.labels;
  }
  for (const char* key : {"class-file", "class-names"}) described.options.erase(key);
  described.StoreIn(info);
  return OkStatus();
}

StatusOr<Settings> SettingsOf(const NetInfo& info) {
  const auto image =
      std::ranges::find_if(info.inputs, [](const TensorInfo& one) { return one.layout != Layout::kNone; });
  KILN_ASSIGN_OR_RETURN(const PipelineInfo described, PipelineInfo::Of(info));
  return Settings::Of(OptionsOfFile(described), image != info.inputs.end() ? image->fit : Fit{});
}

}  // namespace kiln::pipeline

// Builds the two ends of a pipeline: preprocessing in front of the network, and detection behind it.
#include <algorithm>
#include <array>

#include "kiln/base/text.h"
#include "kiln/ir/ops.h"
#include "pipeline/heads.h"
#include "pipeline/ops/picture.h"
#include "pipeline/pipeline.h"

namespace kiln::pipeline {
namespace {

bool IsImage(const TensorInfo& tensor) { return tensor.layout != Layout::kNone; }

Frame FrameFor(const Settings& settings, const TensorInfo& image) {
  const Extent size = settings.frame.value_or(Extent{image.width(), image.height()});
  return {settings.format.value_or(image.channels() == 1 ? PixelFormat::kGrey : PixelFormat::kRgb888), size.width,
          size.height};
}

FittedArea AreaFor(const Settings& settings, const TensorInfo& image) {
  const Frame frame = FrameFor(settings, image);
  return FittedArea::For(frame.width, frame.height, image.width(), image.height(), settings.fit);
}

Status CheckTakesFrames(std::span<const TensorInfo> inputs) {
  if (const auto images = std::ranges::count_if(inputs, IsImage); images != 1) {
    return Invalid("--frame, --frame-format and --warp need one image input, of rank 4, but the model has %d", images);
  }
  const TensorInfo& image = *std::ranges::find_if(inputs, IsImage);
  if (!Frame::Of(image) || std::max(image.width(), image.height()) > kMaxFrameSide) {
    return Invalid("input %s is %s, which is not one grey or colour image, so it cannot take a frame",
                   Quoted(image.name), ToString(image.type.shape));
  }
  if (image.type.dtype == DType::kUInt8) return OkStatus();
  return Invalid(
      "input %s is %s, and nothing says how a frame's pixels become its values; give --normalize, or --mean and --std",
      Quoted(image.name), Name(image.type.dtype));
}

StatusOr<Value*> AddPixels(Graph& graph, Value* frame, const Settings& settings, const TensorInfo& image) {
  const Frame source = FrameFor(settings, image);
  const ImageMake make{source.format, image.channels()};
  if (settings.warp) {
    return graph.Add(WarpAffine{make, image.width(), image.height()},
                     {frame, graph.AddInput("warp_matrix", {DType::kFloat32, {2, 3}})}, "warp_affine");
  }
  const auto [left, top, kept_width, kept_height, new_width, new_height] = AreaFor(settings, image);
  if (source.width == image.width() && source.height == image.height() && kept_width == new_width &&
      kept_height == new_height) {
    return graph.Add(make, {frame}, "image_make");
  }
  const int64_t fill = settings.fit.kind == Fit::Kind::kLetterbox ? static_cast<int64_t>(settings.fit.amount) : 0;
  return graph.Add(Resize{make, image.width(), image.height(), left, top, kept_width, kept_height, new_width,
                          new_height, fill, settings.filter},
                   {frame}, "resize");
}

Status BuildFront(Graph& graph, const Settings& settings, std::span<const TensorInfo> inputs) {
  if (settings.takes_frames()) KILN_RETURN_IF_ERROR(CheckTakesFrames(inputs));
  const auto is_frame = [&](const TensorInfo& input) { return settings.takes_frames() && IsImage(input); };
  for (TensorInfo input : inputs) {
    if (is_frame(input)) {
      const Frame frame = FrameFor(settings, input);
      input = {input.name, {DType::kUInt8, frame.shape(), Quantization::PerTensor(1, 0)}, frame.layout()};
    }
    KILN_RETURN_IF_ERROR(graph.AddInput(input.name, input.type, input.layout).status());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& input = inputs[i];
    StatusOr<Value*> value = graph.inputs()[i]->result();
    if (is_frame(input)) {
      value = AddPixels(graph, *value, settings, input);
      if (input.layout == Layout::kNchw) value = graph.Add(Transpose{NhwcToNchw()}, {value}, input.name);
      if (value.ok() && (*value)->type() != input.type) value = graph.Add(Reinterpret{input.type}, {value}, input.name);
    }
    KILN_RETURN_IF_ERROR(graph.AddOutput(input.name, value, input.layout));
  }
  return OkStatus();
}

// Boxes are mapped back to the frame. A warp may rotate them, so after one they stay in the input's coordinates.
DecodeBoxes DecoderFor(const Settings& settings, const TensorInfo& image, const Heads& heads) {
  DecodeBoxes decode = settings.decode;
  decode.heads = heads.geometry;
  decode.input = {static_cast<float>(image.width()), static_cast<float>(image.height())};
  decode.scale = {1, 1};
  decode.offset = {0, 0};
  if (settings.takes_frames() && !settings.warp) {
    const FittedArea area = AreaFor(settings, image);
    decode.scale = {area.x_scale(), area.y_scale()};
    decode.offset = {static_cast<float>(area.left), static_cast<float>(area.top)};
  }
  return decode;
}

// The two inputs, which serve every picture of a batch.
StatusOr<std::vector<Value*>> AddThresholds(Graph& graph, const Heads& heads) {
  std::vector<Value*> thresholds(DetPost::kFirstTensor);
  KILN_ASSIGN_OR_RETURN(thresholds[0], graph.AddInput("score_threshold", {DType::kFloat32, {1}}));
  KILN_ASSIGN_OR_RETURN(thresholds[1],
                        graph.AddInput("head_thresholds", {DType::kInt32, {std::ssize(heads.post.cells)}}));
  return thresholds;
}

StatusOr<Value*> HeadOfPicture(Graph& graph, Value* tensor, int64_t picture, int64_t batch) {
  const TensorType& type = tensor->type();
  const bool is_readable = type.dtype == DType::kUInt8 || type.dtype == DType::kInt8 || type.dtype == DType::kFloat32;
  if (!is_readable || (batch > 1 && type.quantization && !type.has_one_scale())) {
    KILN_ASSIGN_OR_RETURN(tensor, graph.Add(Convert{}, {tensor}, tensor->producer().name));
  }
  if (batch == 1) return tensor;
  Slice slice = Slice::Whole(type.shape);
  slice.start[0] = picture;
  slice.shape[0] = 1;
  return graph.Add(slice, {tensor}, tensor->producer().name);
}

using DetectorOutputs = std::array<Value*, 4>;

StatusOr<DetectorOutputs> Detect(Graph& graph, const Settings& settings, const TensorInfo& image, const Heads& heads,
                                 std::span<Value* const> operands) {
  KILN_ASSIGN_OR_RETURN(Value* list, graph.Add(heads.post, operands, "det_post"));
  const Node& post = list->producer();
  Value* count = post.result(1);
  if (settings.decodes()) {
    KILN_ASSIGN_OR_RETURN(list, graph.Add(DecoderFor(settings, image, heads), {list, count}, "decode_boxes"));
  }
  if (settings.suppresses()) {
    KILN_ASSIGN_OR_RETURN(list, graph.Add(settings.nms(), {list, count}, "nms"));
    count = list->producer().result(1);
  }
  return DetectorOutputs{list, count, post.result(2), post.result(3)};
}

// A batch gives each output a first axis. A count or flag has one already.
StatusOr<Value*> Stacked(Graph& graph, std::vector<Value*> parts, bool has_axis, const std::string& name) {
  if (parts.size() == 1) return parts[0];
  for (Value*& part : parts) {
    if (has_axis) continue;
    KILN_ASSIGN_OR_RETURN(part, graph.Add(Reshape{WithRank(part->shape(), part->shape().size() + 1)}, {part}, name));
  }
  return graph.Add(Concat{0}, parts, name);
}

Status AddDetector(Graph& graph, const Settings& settings, const TensorInfo& image, const Heads& heads) {
  const int64_t classes = heads.post.class_count();
  if (!settings.labels.empty() && std::ssize(settings.labels) != classes) {
    return Invalid("there are %d class names, but the model has %d classes%s", settings.labels.size(), classes,
                   settings.post.background ? " beside the background" : "");
  }
  KILN_ASSIGN_OR_RETURN(const std::vector<Value*> thresholds, AddThresholds(graph, heads));
  const int64_t batch = image.type.shape[0];
  std::array<std::vector<Value*>, std::tuple_size_v<DetectorOutputs>> parts;
  for (int64_t picture = 0; picture < batch; ++picture) {
    std::vector<Value*> operands = thresholds;
    for (const size_t output : heads.outputs) {
      KILN_ASSIGN_OR_RETURN(operands.emplace_back(),
                            HeadOfPicture(graph, graph.inputs()[output]->result(), picture, batch));
    }
    KILN_ASSIGN_OR_RETURN(const DetectorOutputs found, Detect(graph, settings, image, heads, operands));
    for (size_t i = 0; i < found.size(); ++i) parts[i].push_back(found[i]);
  }
  const std::string names[] = {settings.decodes() ? "detections" : "records", "count", "overflow",
                               "used_head_thresholds"};
  for (size_t i = 0; i < parts.size(); ++i)
    KILN_RETURN_IF_ERROR(graph.AddOutput(names[i], Stacked(graph, parts[i], i == 1 || i == 2, names[i])));
  return OkStatus();
}

// An output without the batch's axis cannot be a head.
std::vector<TensorInfo> OfOnePicture(std::span<const TensorInfo> outputs, int64_t batch) {
  std::vector<TensorInfo> single(outputs.begin(), outputs.end());
  for (TensorInfo& output : single) {
    if (!output.type.shape.empty() && output.type.shape[0] == batch) {
      output.type.shape[0] = 1;
    } else if (batch > 1) {
      output.kept = true;
    }
  }
  return single;
}

Status BuildBack(Graph& graph, const Settings& settings, std::span<const TensorInfo> inputs,
                 std::span<const TensorInfo> outputs) {
  for (const TensorInfo& output : outputs)
    KILN_RETURN_IF_ERROR(graph.AddInput(output.name, output.type, output.layout).status());
  Heads heads;
  if (settings.detects()) {
    KILN_ASSIGN_OR_RETURN(const TensorInfo* image, FirstImage(inputs));
    constexpr int64_t kLargestBatch = 256;
    const int64_t batch = image->type.shape[0];
    if (batch > kLargestBatch)
      return Unsupported("--detect takes a batch of at most %d pictures, not %d", kLargestBatch, batch);
    KILN_ASSIGN_OR_RETURN(heads, FindHeads(settings, {image->width(), image->height()}, OfOnePicture(outputs, batch)));
    KILN_RETURN_IF_ERROR(AddDetector(graph, settings, *image, heads));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (std::ranges::count(heads.outputs, i) > 0) continue;
    const TensorInfo& output = outputs[i];
    KILN_RETURN_IF_ERROR(graph.AddOutputLike(output, graph.inputs()[i]->result()));
  }
  return OkStatus();
}

}  // namespace

StatusOr<Ends> Ends::For(const Settings& settings, std::span<const TensorInfo> inputs,
                         std::span<const TensorInfo> outputs) {
  Ends ends;
  KILN_RETURN_IF_ERROR(BuildFront(ends.front, settings, inputs));
  KILN_RETURN_IF_ERROR(BuildBack(ends.back, settings, inputs, outputs));
  return ends;
}

}  // namespace kiln::pipeline

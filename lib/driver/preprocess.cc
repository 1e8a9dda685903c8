#include <algorithm>
#include <set>

#include "driver/internal.h"
#include "driver/pictures.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/ir/ops.h"
#include "pipeline/pipeline.h"

namespace kiln {
namespace {

// From one value for each of the model's channels to one for each channel of the pixels that the caller gives.
StatusOr<std::vector<float>> PerPixelChannel(std::vector<float> values, int64_t channels, const Permutation& order) {
  if (values.size() == 1) values.resize(channels, values[0]);
  if (std::ssize(values) != channels) {
    return Invalid("the normalisation has values for %d channels, but the input has %d", values.size(), channels);
  }
  std::vector<float> permuted = values;
  for (size_t i = 0; i < order.size(); ++i) permuted[order[i]] = values[i];
  return permuted;
}

// The real value of an integer input without a scale is the integer.
StatusOr<Value*> AsTheModelTakesIt(Graph& graph, const StatusOr<Value*>& real, const TensorType& type,
                                   const std::string& name) {
  if (type.dtype == DType::kFloat32) return real;
  if (type.dtype == DType::kFloat64) return graph.Add(Convert{type.dtype}, {real}, name);
  KILN_ASSIGN_OR_RETURN(Value* rounded, graph.Add(Convert{}, {real}, name));
  KILN_RETURN_IF_ERROR(
      graph.SetEncoding(rounded, type.dtype, type.quantization.value_or(Quantization::PerTensor(1, 0))));
  return graph.Add(Reinterpret{type}, {rounded}, name);
}

// A quantised input's range shows the normalisation used in training. With another, most pixels would saturate.
Status CheckPixelsReach(const TensorType& type, float mean, float deviation) {
  constexpr size_t kLeastLevels = 16;
  if (!type.quantization || type.quantization->per_axis()) return OkStatus();
  Tensor real(TensorType{.shape = {UINT8_MAX + 1}});
  for (int pixel = 0; pixel <= UINT8_MAX; ++pixel)
    real.mutable_values<float>()[pixel] = (static_cast<float>(pixel) - mean) / deviation;
  const Tensor rounded = Dequantize(Quantize(real, {type.dtype, real.shape(), type.quantization}));
  const size_t levels = std::set(rounded.values<float>().begin(), rounded.values<float>().end()).size();
  if (levels >= kLeastLevels) return OkStatus();
  return BadUsage(
      "it is quantised with scale %g and zero point %d, and pixels normalised to %g..%g reach only %d of its levels; "
      "give the normalisation that the model was trained with, or none if it takes no pictures",
      type.quantization->scale(), type.quantization->zero_point(), real.values<float>().front(),
      real.values<float>().back(), levels);
}

Status Preprocess(Graph& graph, Node& node, const Normalization& normalization, const Permutation& order) {
  const Input input = *NodeRef<Input>(node);
  const int64_t axis = ChannelAxis(input.layout);
  const int64_t channels = input.type.shape[axis];
  if (!order.empty() && std::ssize(order) != channels) {
    return Invalid("%s needs %d channels, but it has %d", normalization.bgr ? "--bgr" : "--channel-order", order.size(),
                   channels);
  }
  const std::vector<Use> uses = node.result()->CopyUses();
  StatusOr<Value*> value = node.result();

  if (!normalization.mean.empty()) {
    KILN_ASSIGN_OR_RETURN(std::vector<float> mean, PerPixelChannel(normalization.mean, channels, order));
    KILN_ASSIGN_OR_RETURN(std::vector<float> deviation, PerPixelChannel(normalization.deviation, channels, order));
    for (int64_t c = 0; c < channels; ++c) KILN_RETURN_IF_ERROR(CheckPixelsReach(input.type, mean[c], deviation[c]));
    const TensorType pixels{DType::kUInt8, input.type.shape, Quantization::PerTensor(1, 0)};
    KILN_RETURN_IF_ERROR(graph.RedefineInput(node, {pixels, input.layout}));
    value = graph.Add(Normalize{axis, std::move(mean), std::move(deviation)}, {value}, node.name);
    value = AsTheModelTakesIt(graph, value, input.type, node.name);
  }
  if (!std::ranges::is_sorted(order)) {
    const bool reverses = std::ranges::is_sorted(order, std::greater());
    const Op swap = reverses ? Op(Slice::Reversing(input.type.shape, axis)) : Op(Take{axis, order});
    value = graph.Add(swap, {value}, std::string(pipeline::kSwapOrder));
  }
  KILN_RETURN_IF_ERROR(value.status());
  for (const Use use : uses) graph.SetInput(use, *value);
  return OkStatus();
}

Status PreprocessImages(Graph& graph, const CompileOptions& options, std::vector<TensorInfo>& inputs) {
  KILN_ASSIGN_OR_RETURN(const auto settings, pipeline::Settings::Of(options.pipeline, options.fit));
  if (options.bgr && !settings.channel_order.empty()) return BadUsage("give --bgr or --channel-order, not both");
  const Permutation order = options.bgr ? Permutation{2, 1, 0} : settings.channel_order;
  const bool wants_picture = !order.empty() || options.fit != Fit{} || settings.takes_frames() || settings.detects();
  KILN_RETURN_IF_ERROR(ApplyLayouts(graph, options));
  KILN_ASSIGN_OR_RETURN(const auto pictures, FindPictures(graph, options, wants_picture));

  inputs = InputInfo(graph);
  const auto can_reorder = [&](size_t i) { return pictures[i] && inputs[i].channels() == std::ssize(order); };
  bool any_can_reorder = false;
  for (size_t i = 0; i < inputs.size(); ++i) any_can_reorder |= can_reorder(i);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!pictures[i]) continue;
    const bool reorders = can_reorder(i) || !any_can_reorder;  // A grey picture beside a colour one stays as it is.
    KILN_ASSIGN_OR_RETURN(inputs[i].normalization,
                          ChooseNormalization(pictures[i].value_or(InputNormalization{}), options.bgr && reorders));
    Node& input = *graph.inputs()[i];
    KILN_RETURN_IF_ERROR(
        WithContext(Preprocess(graph, input, inputs[i].normalization, reorders ? order : Permutation()),
                    "input " + Quoted(input.name)));
    inputs[i].type = input.result()->type();
    inputs[i].fit = options.fit;
  }
  return OkStatus();
}

bool IsFraction(float x) { return x > 0 && x < 1; }

}  // namespace

StatusOr<CompileOptions> WithClassNames(CompileOptions options) {
  const auto file = options.pipeline.extract("class-file");
  if (!file) return options;
  if (options.pipeline.contains("class-names")) return BadUsage("give --class-names or --class-file, not both");
  KILN_ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadClassFile(file.mapped()));
  options.pipeline["class-names"] = Join(names, "\n") + "\n";
  return options;
}

StatusOr<Normalization> ChooseNormalization(const InputNormalization& given, bool bgr) {
  const auto& [mean, deviation, name] = given;
  if (!name.empty() && !(mean.empty() && deviation.empty()))
    return BadUsage("give either --normalize, or --mean and --std");
  if (name == "0to1") return Normalization{{0}, {255}, bgr};
  if (name == "n1to1") return Normalization{{127.5}, {127.5}, bgr};
  if (name == "imagenet") {
    Normalization imagenet{{123.675, 116.28, 103.53}, {58.395, 57.12, 57.375}, bgr};  // Red, green, blue.
    if (bgr) {
      std::ranges::reverse(imagenet.mean);
      std::ranges::reverse(imagenet.deviation);
    }
    return imagenet;
  }
  if (!name.empty()) return BadUsage("--normalize takes 0to1, n1to1 or imagenet, not %s", Quoted(name));
  if (mean.empty() && deviation.empty()) return Normalization{.bgr = bgr};
  if (std::ranges::count(deviation, 0.0F) > 0) return BadUsage("--std cannot be zero");
  if (std::ranges::any_of(mean, IsFraction) && std::ranges::all_of(deviation, [](float x) { return x <= 1; })) {
    return BadUsage(
        "--mean and --std are values for pixels in 0..1, but Kiln's pixels are in 0..255. If they come from "
        "torchvision's Normalize, multiply both by 255");
  }
  return Normalization{mean.empty() ? std::vector{0.0F} : mean, deviation.empty() ? std::vector{1.0F} : deviation, bgr};
}

void CheckNormalizationUnits(std::span<const TensorInfo> inputs, const CompileHooks& hooks) {
  for (const TensorInfo& input : inputs) {
    if (std::ranges::none_of(input.normalization.deviation, IsFraction)) continue;
    Warn(hooks,
         Formatted("--std is a divisor of pixels in 0..255, so input %s spans more than 255", Quoted(input.name)));
  }
}

Pass AddPreprocessing(const CompileOptions& options, std::vector<TensorInfo>& inputs) {
  return {"add-preprocessing", [options, &inputs](Graph& graph) { return PreprocessImages(graph, options, inputs); }};
}

}  // namespace kiln

#include <algorithm>

#include "driver/internal.h"
#include "kiln/base/text.h"
#include "kiln/ir/ops.h"

namespace kiln {
namespace {

// One value for each channel of the RGB pixels that the caller gives.
StatusOr<std::vector<float>> PerPixelChannel(std::vector<float> values, int64_t channels, bool bgr) {
  if (values.size() == 1) values.resize(channels, values[0]);
  if (std::ssize(values) != channels) {
    return Invalid("the normalisation has values for %d channels, but the input has %d", values.size(), channels);
  }
  if (bgr) std::ranges::reverse(values);
  return values;
}

// The real value of an integer input without a scale is the integer.
StatusOr<Value*> AsTheModelTakesIt(Graph& graph, const StatusOr<Value*>& real, const TensorType& type,
                                   const std::string& name) {
  if (type.dtype == DType::kFloat32) return real;
  KILN_ASSIGN_OR_RETURN(Value* rounded, graph.Add(Convert{}, {real}, name));
  KILN_RETURN_IF_ERROR(
      graph.SetEncoding(rounded, type.dtype, type.quantization.value_or(Quantization::PerTensor(1, 0))));
  return graph.Add(Reinterpret{type}, {rounded}, name);
}

Status Preprocess(Graph& graph, Node& node, const Normalization& normalization) {
  const bool bgr = normalization.bgr;
  const Input input = *NodeRef<Input>(node);
  const int64_t axis = ChannelAxis(input.layout);
  const int64_t channels = input.type.shape[axis];
  const std::vector<Use> uses(node.result()->uses().begin(), node.result()->uses().end());
  StatusOr<Value*> value = node.result();

  if (!normalization.mean.empty()) {
    KILN_ASSIGN_OR_RETURN(std::vector<float> mean, PerPixelChannel(normalization.mean, channels, bgr));
    KILN_ASSIGN_OR_RETURN(std::vector<float> deviation, PerPixelChannel(normalization.deviation, channels, bgr));
    const TensorType pixels{DType::kUInt8, input.type.shape, Quantization::PerTensor(1, 0)};
    KILN_RETURN_IF_ERROR(graph.RedefineInput(node, {pixels, input.layout}));
    value = graph.Add(Normalize{axis, std::move(mean), std::move(deviation)}, {value}, node.name);
    value = AsTheModelTakesIt(graph, value, input.type, node.name);
  }
  if (bgr) {
    if (channels != 3) return Invalid("--bgr needs 3 channels, but it has %d", channels);
    value = graph.Add(Slice::Reversing(input.type.shape, axis), {value}, node.name);
  }
  KILN_RETURN_IF_ERROR(value.status());
  for (const Use use : uses) graph.SetInput(use, *value);
  return OkStatus();
}

Status PreprocessImages(Graph& graph, const CompileOptions& options) {
  KILN_ASSIGN_OR_RETURN(const Normalization normalization, ChooseNormalization(options));
  if (normalization == Normalization{} && options.fit == Fit{}) return OkStatus();
  bool found = false;
  for (Node* input : graph.inputs()) {
    if (NodeRef<Input>(*input)->layout == Layout::kNone) continue;
    found = true;
    KILN_RETURN_IF_ERROR(WithContext(Preprocess(graph, *input, normalization), "input " + Quoted(input->name)));
  }
  return found ? OkStatus()
               : Invalid(
                     "--mean, --std, --normalize, --bgr and --fit need an image input, of rank 4, and the model has "
                     "none");
}

}  // namespace

std::span<const OptionInfo> PipelineOptionTable() { return {}; }
Status CheckPipelineOption(std::string_view, std::string_view) { return OkStatus(); }

StatusOr<Normalization> ChooseNormalization(const CompileOptions& options) {
  if (options.normalize == "0to1") return Normalization{{0}, {255}, options.bgr};
  if (options.normalize == "n1to1") return Normalization{{127.5}, {127.5}, options.bgr};
  if (options.normalize == "imagenet") {
    Normalization imagenet{{123.675, 116.28, 103.53}, {58.395, 57.12, 57.375}, options.bgr};  // Red, green, blue.
    if (options.bgr) {
      std::ranges::reverse(imagenet.mean);
      std::ranges::reverse(imagenet.deviation);
    }
    return imagenet;
  }
  if (!options.normalize.empty())
    return BadUsage("--normalize takes 0to1, n1to1 or imagenet, not %s", Quoted(options.normalize));
  if (options.mean.empty() && options.deviation.empty()) return Normalization{.bgr = options.bgr};
  return Normalization{options.mean.empty() ? std::vector{0.0F} : options.mean,
                       options.deviation.empty() ? std::vector{1.0F} : options.deviation, options.bgr};
}

void CheckNormalizationUnits(const CompileOptions& options, const CompileHooks& hooks) {
  const auto is_fraction = [](float x) { return x > 0 && x < 1; };
  if (std::ranges::none_of(options.mean, is_fraction) && std::ranges::none_of(options.deviation, is_fraction)) return;
  Warn(hooks,
       "--mean and --std look like values for pixels in 0..1, but Kiln's pixels are in 0..255. If they come from "
       "torchvision's Normalize, multiply both by 255");
}

Status DescribePreprocessing(const CompileOptions& options, std::vector<TensorInfo>& inputs) {
  for (TensorInfo& input : inputs) {
    if (input.layout == Layout::kNone) continue;
    input.fit = options.fit;
    KILN_ASSIGN_OR_RETURN(input.normalization, ChooseNormalization(options));
  }
  return OkStatus();
}

Pass AddPreprocessing(const CompileOptions& options) {
  return {"add-preprocessing", [options](Graph& graph) { return PreprocessImages(graph, options); }};
}

}  // namespace kiln

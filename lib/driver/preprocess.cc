#include <algorithm>

#include "data/text_file.h"
#include "driver/internal.h"
#include "kiln/base/text.h"
#include "kiln/ir/ops.h"
#include "pipeline/pipeline.h"

namespace kiln {
namespace {

// Label files often number their lines, as "0 person" or "0: person".
std::vector<std::string> WithoutNumbers(const std::vector<std::string>& lines) {
  std::vector<std::string> names;
  for (const std::string& line : lines) {
    const std::string number = std::to_string(names.size());
    const size_t start = line.find_first_not_of(": \t", number.size());
    if (!line.starts_with(number) || start == number.size() || start == std::string::npos) return lines;
    names.push_back(line.substr(start));
  }
  return names;
}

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
  KILN_ASSIGN_OR_RETURN(Value* rounded, graph.Add(Convert{}, {real}, name));
  KILN_RETURN_IF_ERROR(
      graph.SetEncoding(rounded, type.dtype, type.quantization.value_or(Quantization::PerTensor(1, 0))));
  return graph.Add(Reinterpret{type}, {rounded}, name);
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

Status PreprocessImages(Graph& graph, const CompileOptions& options) {
  KILN_ASSIGN_OR_RETURN(const Normalization normalization, ChooseNormalization(options));
  KILN_ASSIGN_OR_RETURN(const auto settings, pipeline::Settings::Of(options.pipeline, options.fit));
  if (options.bgr && !settings.channel_order.empty()) return BadUsage("give --bgr or --channel-order, not both");
  const Permutation order = options.bgr ? Permutation{2, 1, 0} : settings.channel_order;
  if (normalization == Normalization{} && options.fit == Fit{} && order.empty()) return OkStatus();
  bool found = false;
  for (Node* input : graph.inputs()) {
    if (NodeRef<Input>(*input)->layout == Layout::kNone) continue;
    found = true;
    KILN_RETURN_IF_ERROR(WithContext(Preprocess(graph, *input, normalization, order), "input " + Quoted(input->name)));
  }
  return found ? OkStatus()
               : Invalid(
                     "--mean, --std, --normalize, --bgr, --channel-order and --fit need an image input, of rank 4, and "
                     "the model has "
                     "none");
}

}  // namespace

StatusOr<CompileOptions> WithClassNames(CompileOptions options) {
  const auto file = options.pipeline.extract("class-file");
  if (!file) return options;
  if (options.pipeline.contains("class-names")) return BadUsage("give --class-names or --class-file, not both");
  KILN_ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadLines(file.mapped()));
  if (names.empty()) return Invalid("%s names no class; put one name on each line", Printable(file.mapped()));
  options.pipeline["class-names"] = Join(WithoutNumbers(names), "\n") + "\n";
  return options;
}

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

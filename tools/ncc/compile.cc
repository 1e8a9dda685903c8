#include <algorithm>
#include <cmath>
#include <cstdio>

#include "../console.h"
#include "../summary.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/import/import.h"
#include "kiln/ir/ops.h"
#include "kiln/runtime/program.h"
#include "ncc.h"

namespace kiln::ncc {
namespace {

void Note(const std::string& message) { absl::FPrintF(stderr, "note: %s\n", message); }

// real = (byte - mean) / deviation
struct ByteScaling {
  float mean, deviation;

  Tensor ToBytes(const Tensor& real) const {
    Tensor levels(real.type());
    std::ranges::transform(real.values<float>(), levels.mutable_values<float>().begin(),
                           [&](float x) { return std::round(x * deviation + mean); });
    return CastTo(levels, DType::kUInt8);
  }
};

class Compilation {
 public:
  Compilation(const Arguments& arguments, Graph graph)
      : arguments_(arguments), graph_(std::move(graph)), source_(InputInfo(graph_)[0]) {}

  StatusOr<Artifact> Run() {
    options_.format = Formatted("kmodel-v%d", arguments_.kmodel_version);
    // Scripts for nncase 0.2 feed bytes to any input, which only the SDK can do.
    if (arguments_.kmodel_version == 4) options_.target_options["firmware"] = "sdk";
    if (arguments_.dump_ir) options_.dump_directory = ".";
    CompileHooks hooks{.on_diagnostic = cli::PrintDiagnostic};
    if (arguments_.quantize) {
      KILN_RETURN_IF_ERROR(ChooseQuantization());
      KILN_ASSIGN_OR_RETURN(files_, ListSamples(arguments_));
      hooks.sample_count = files_.size();
      hooks.sample = [this](size_t index) { return Sample(index); };
    }
    if (arguments_.takes_bytes) KILN_RETURN_IF_ERROR(TakeBytes());
    KILN_ASSIGN_OR_RETURN(Artifact artifact, kiln::Compile(std::move(graph_), options_, hooks));
    artifact.sources = files_;
    return artifact;
  }

 private:
  Status ChooseQuantization() {
    KILN_RETURN_IF_ERROR(options_.Set("ranges", arguments_.ranges));
    KILN_RETURN_IF_ERROR(options_.Set("weights-bits", std::to_string(arguments_.weight_bits)));
    if (!arguments_.max_error.empty()) KILN_RETURN_IF_ERROR(options_.Set("max-error", arguments_.max_error));
    for (const Node* node : graph_.order()) {
      if (arguments_.float_dense_layers && node->is<Dense>()) options_.quantization.float_layers.push_back(node->name);
    }
    return OkStatus();
  }

  // Files are NCHW whatever the model's layout.
  StatusOr<Tensor> RealSample(size_t index) const {
    const Shape shape =
        source_.layout == Layout::kNhwc ? Permute(source_.type.shape, NhwcToNchw()) : source_.type.shape;
    KILN_ASSIGN_OR_RETURN(const Tensor sample, ReadSample(files_[index], arguments_, shape, DType::kFloat32));
    return ChangeLayout(ToReal(sample, arguments_), Layout::kNchw, source_.layout);
  }

  StatusOr<std::vector<Tensor>> Sample(size_t index) const {
    KILN_ASSIGN_OR_RETURN(const Tensor real, RealSample(index));
    if (scaling_) return std::vector{scaling_->ToBytes(real)};
    return std::vector{source_.type.quantization ? Quantize(real, source_.type) : CastTo(real, source_.type.dtype)};
  }

  // For raw samples with no mean or deviation, bytes 0 to 255 span the samples' own range.
  StatusOr<ByteScaling> ChooseScaling() const {
    if (!arguments_.raw_dataset || arguments_.scaling_given || files_.empty()) {
      return ByteScaling{255 * arguments_.mean, 255 * arguments_.deviation};
    }
    float low = 0, high = 0;
    for (size_t i = 0; i < files_.size(); ++i) {
      KILN_ASSIGN_OR_RETURN(const Tensor sample, RealSample(i));
      for (const float x : sample.values<float>()) {
        if (!std::isfinite(x))
          return Invalid("%s: a value is not finite; raw samples are float32", Printable(files_[i]));
        std::tie(low, high) = std::pair(std::min(low, x), std::max(high, x));
      }
    }
    if (low == high) return Invalid("%s: every value of every sample is zero", Printable(arguments_.dataset));
    Note(Formatted("input bytes 0 to 255 stand for %g to %g, the range of the samples", low, high));
    return ByteScaling{-255 * low / (high - low), 255 / (high - low)};
  }

  // An image gets a normalisation. Any other input gets an encoding, unless the model has given it one.
  Status TakeBytes() {
    const bool is_image = source_.layout != Layout::kNone;
    if (!is_image && source_.type.dtype != DType::kFloat32) return OkStatus();
    KILN_ASSIGN_OR_RETURN(ByteScaling scaling, ChooseScaling());
    if (is_image) {
      if (std::abs(scaling.mean) < 1 && scaling.deviation <= 1) scaling.mean = 0;  // Less than a step.
      options_.input_normalizations[source_.name] = {{scaling.mean}, {scaling.deviation}};
      scaling_ = scaling;
      return OkStatus();
    }
    scaling_ = {std::round(scaling.mean), scaling.deviation};
    Node& input = *graph_.inputs()[0];
    const std::vector<Use> uses = input.result()->CopyUses();
    const auto encoding =
        Quantization::PerTensor(1 / scaling.deviation, static_cast<int32_t>(std::lround(scaling.mean)));
    KILN_RETURN_IF_ERROR(graph_.RedefineInput(input, {{DType::kUInt8, source_.type.shape, encoding}}));
    KILN_ASSIGN_OR_RETURN(Value* real, graph_.Add(Convert{}, {input.result()}, input.name));
    for (const Use use : uses) graph_.SetInput(use, real);
    return OkStatus();
  }

  const Arguments& arguments_;
  Graph graph_;
  TensorInfo source_;
  CompileOptions options_{.target = "k210"};
  std::vector<std::string> files_;
  std::optional<ByteScaling> scaling_;
};

// nncase goes by the format alone: at rank 4, TFLite is NHWC and the others are NCHW. It cannot feed pictures to an
// ONNX model that takes NHWC, so there the inferred layout stays.
Status SetLayouts(Graph& graph, bool is_tflite, const Arguments& arguments) {
  const auto layout_of = [&](const TensorType& type) {
    return type.rank() != 4 ? Layout::kNone : is_tflite ? Layout::kNhwc : Layout::kNchw;
  };
  for (Node* output : graph.outputs())
    graph.RedefineOutput(*output, output->input(), layout_of(output->input()->type()));
  Node& input = *graph.inputs()[0];
  const TensorType type = input.result()->type();
  if (NodeRef<Input>(input)->layout == Layout::kNhwc && !arguments.raw_dataset && !arguments.dataset.empty())
    return OkStatus();
  return graph.RedefineInput(input, {type, layout_of(type)});
}

StatusOr<Artifact> CompileBytes(ByteView model, const Arguments& arguments) {
  if (Program::Recognizes(model))
    return Invalid("this is already a compiled network; give the model that it was made from");
  std::vector<std::string> sources = {arguments.input};
  KILN_ASSIGN_OR_RETURN(Graph graph,
                        ImportModel(model, {.path = arguments.input,
                                            .on_note = Note,
                                            .on_data_file = [&](const std::string& file) { sources.push_back(file); },
                                            .prototxt = arguments.prototxt}));
  if (graph.inputs().size() != 1) {
    return Unsupported("ncc feeds one input, and the model has %d; use `kiln compile`", graph.inputs().size());
  }
  KILN_RETURN_IF_ERROR(SetLayouts(graph, AsText(model).substr(4).starts_with("TFL3"), arguments));
  KILN_ASSIGN_OR_RETURN(Artifact artifact, Compilation(arguments, std::move(graph)).Run());
  artifact.sources.insert(artifact.sources.end(), sources.begin(), sources.end());
  return artifact;
}

}  // namespace

Status Compile(const Arguments& arguments) {
  if (arguments.quantize && arguments.dataset.empty()) {
    return BadUsage("quantising needs samples; give --dataset, or --inference-type float");
  }
  KILN_ASSIGN_OR_RETURN(const Bytes model, ReadFile(arguments.input));
  KILN_ASSIGN_OR_RETURN(const Artifact artifact,
                        WithContext(CompileBytes(model, arguments), Printable(arguments.input)));
  KILN_RETURN_IF_ERROR(WriteArtifact(artifact, arguments.output));
  cli::PrintNetInfo(artifact.info);
  absl::PrintF("\nwrote %s (%s)\n", Printable(arguments.output), cli::FormatBytes(std::ssize(artifact.bytes)));
  return OkStatus();
}

}  // namespace kiln::ncc

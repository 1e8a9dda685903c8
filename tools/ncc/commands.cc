#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <map>

#include "../console.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/import/import.h"
#include "kiln/ir/ops.h"
#include "kiln/runtime/program.h"
#include "ncc.h"

namespace kiln::ncc {
namespace {

namespace fs = std::filesystem;

void Note(const std::string& message) { absl::FPrintF(stderr, "note: %s\n", message); }
void Warn(const std::string& message) { absl::FPrintF(stderr, "warning: %s\n", message); }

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
    if (arguments_.dump_ir) options_.dump_directory = ".";
    CompileHooks hooks{.on_diagnostic = cli::PrintDiagnostic};
    if (arguments_.quantize) {
      KILN_RETURN_IF_ERROR(ChooseQuantization());
      KILN_ASSIGN_OR_RETURN(files_, ListSamples(arguments_));
      hooks.sample_count = files_.size();
      hooks.sample = [this](size_t index) { return Sample(index); };
    }
    if (arguments_.takes_bytes) KILN_RETURN_IF_ERROR(TakeBytes());
    return kiln::Compile(std::move(graph_), options_, hooks);
  }

 private:
  Status ChooseQuantization() {
    KILN_RETURN_IF_ERROR(options_.Set("ranges", arguments_.ranges));
    KILN_RETURN_IF_ERROR(options_.Set("weights-bits", std::to_string(arguments_.weight_bits)));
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

  // Raw samples with no mean or deviation say for themselves what 0 and 255 stand for.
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
      options_.mean = {scaling.mean};
      options_.deviation = {scaling.deviation};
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

StatusOr<Artifact> CompileBytes(ByteView model, const Arguments& arguments) {
  if (Program::Recognizes(model)) return Invalid("this is already a compiled network; give the TFLite or ONNX model");
  KILN_ASSIGN_OR_RETURN(
      Graph graph, ImportModel(model, {.directory = fs::absolute(arguments.input).parent_path(), .on_note = Note}));
  if (graph.inputs().size() != 1) {
    return Unsupported("ncc feeds one input, and the model has %d; use `kiln compile`", graph.inputs().size());
  }
  return Compilation(arguments, std::move(graph)).Run();
}

}  // namespace

Status Compile(const Arguments& arguments) {
  if (std::error_code missing; fs::equivalent(arguments.input, arguments.output, missing)) {
    return BadUsage("the output would replace the model, %s; choose another name", Quoted(arguments.input));
  }
  if (arguments.quantize && arguments.dataset.empty()) {
    return BadUsage("quantising needs samples; give --dataset, or --inference-type float");
  }
  KILN_ASSIGN_OR_RETURN(const Bytes model, ReadFile(arguments.input));
  KILN_ASSIGN_OR_RETURN(const Artifact artifact,
                        WithContext(CompileBytes(model, arguments), Printable(arguments.input)));
  KILN_RETURN_IF_ERROR(WriteFile(arguments.output, artifact.bytes));
  cli::PrintNetInfo(artifact.info);
  absl::PrintF("\nwrote %s (%s)\n", Printable(arguments.output), cli::FormatBytes(std::ssize(artifact.bytes)));
  return OkStatus();
}

Status Infer(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(const std::vector<std::string> files, ListSamples(arguments));
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(arguments.input));
  KILN_ASSIGN_OR_RETURN(const Program program, WithContext(Program::Load(file), Printable(arguments.input)));
  const NetInfo& info = program.info();
  if (info.inputs.size() != 1)
    return Unsupported("ncc feeds one input, and the model has %d; use `kiln run`", info.inputs.size());
  const TensorType& type = info.inputs[0].type;
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());

  std::error_code reported_by_write;
  fs::create_directories(arguments.output, reported_by_write);
  std::map<fs::path, std::string> written;
  for (const std::string& path : files) {
    const fs::path result = fs::path(arguments.output) / fs::path(path).filename().replace_extension(".bin");
    if (std::error_code missing; fs::equivalent(path, result, missing)) {
      return BadUsage("the results would replace the samples, such as %s; choose another folder", Quoted(path));
    }
    if (const auto [earlier, is_new] = written.try_emplace(result, path); !is_new) {
      Warn(Formatted("the result for %s replaces that for %s", Quoted(path), Quoted(earlier->second)));
    }
    KILN_ASSIGN_OR_RETURN(const Tensor sample, ReadSample(path, arguments, type.shape, type.dtype));
    const Tensor input = type.dtype == DType::kFloat32 ? ToReal(sample, arguments) : sample;
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, session.Run(std::span(&input, 1)));
    Bytes joined;
    for (const Tensor& output : outputs) AppendBytes(joined, output.bytes());
    KILN_RETURN_IF_ERROR(WriteFile(result.string(), joined));
  }
  cli::PrintNetInfo(info);
  absl::PrintF("\nsimulated %d sample%s into %s\n", files.size(), files.size() == 1 ? "" : "s",
               Printable(arguments.output));
  return OkStatus();
}

}  // namespace kiln::ncc

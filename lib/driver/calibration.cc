#include "driver/calibration.h"

#include <memory>
#include <mutex>
#include <thread>

#include "driver/internal.h"
#include "kiln/base/similarity.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/ir/evaluate.h"
#include "kiln/runtime/kiln_file.h"
#include "pipeline/pipeline.h"

namespace kiln {
namespace {

// A session for each thread that is running at the moment.
class SessionPool {
 public:
  SessionPool(Program program, const NetInfo& info)
      : program_(std::move(program)), inputs_(info.inputs), outputs_(info.outputs) {}

  // Types come from the compiler, since a stripped kmodel does not record them. It also takes all inputs in one buffer.
  StatusOr<std::vector<Tensor>> Run(Tensors given, bool continues) {
    std::vector<Bytes> inputs(program_.info().inputs.size());
    for (size_t i = 0; i < given.size(); ++i) {
      const TensorType& type = inputs_[i].type;
      const Tensor stored = type == given[i].type() ? given[i]
                            : type.quantization     ? Quantize(AsFloats(given[i]), type)
                                                    : CastTo(Dequantize(given[i]), type.dtype);
      AppendBytes(inputs[std::min(i, inputs.size() - 1)], stored.bytes());
    }
    std::vector<Tensor> outputs;
    std::vector<std::span<uint8_t>> buffers;
    for (const TensorInfo& output : outputs_) buffers.push_back(outputs.emplace_back(output.type).mutable_bytes());

    KILN_ASSIGN_OR_RETURN(Session session, Take());
    if (!continues) session.ResetState();
    KILN_RETURN_IF_ERROR(session.Run(std::vector<ByteView>(inputs.begin(), inputs.end()), buffers));
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(session));
    return outputs;
  }

 private:
  StatusOr<Session> Take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return program_.CreateSession();
    Session session = std::move(idle_.back());
    idle_.pop_back();
    return session;
  }

  Program program_;
  std::vector<TensorInfo> inputs_, outputs_;
  std::mutex mutex_;
  std::vector<Session> idle_;
};

GraphRunner EvaluatorOf(Graph graph) {
  return [shared = std::make_shared<Graph>(std::move(graph)), state = std::make_shared<std::vector<Tensor>>()](
             Tensors given, bool continues) -> StatusOr<std::vector<Tensor>> {
    std::vector<Tensor> tensors(given.begin(), given.end());
    for (size_t i = 0; i < shared->states().size(); ++i)
      tensors.push_back(continues ? (*state)[i] : shared->states()[i].initial);
    KILN_ASSIGN_OR_RETURN(tensors, Evaluate(shared->Clone(), tensors));
    if (!shared->states().empty()) state->assign(tensors.begin() + std::ssize(shared->outputs()), tensors.end());
    tensors.resize(shared->outputs().size());
    return tensors;
  };
}

StatusOr<std::vector<Tensor>> Checked(std::vector<Tensor> sample, const std::vector<TensorInfo>& inputs) {
  if (sample.size() != inputs.size()) {
    return BadUsage("a calibration sample has %d tensors for %d inputs", sample.size(), inputs.size());
  }
  for (size_t i = 0; i < sample.size(); ++i) {
    if (IsFloat(sample[i].dtype()) && IsFloat(inputs[i].type.dtype))
      sample[i] = CastTo(sample[i], inputs[i].type.dtype);
    if (sample[i].dtype() != inputs[i].type.dtype || sample[i].shape() != inputs[i].type.shape) {
      return BadUsage("a calibration sample is %s, but input %s takes %s", ToString(sample[i].type()),
                      Quoted(inputs[i].name), ToString(inputs[i].type));
    }
    sample[i] = sample[i].ViewAs(inputs[i].type);
  }
  return sample;
}

}  // namespace

// The default target is a hundred times faster than the reference evaluator, but only the evaluator knows every op.
StatusOr<GraphRunner> MakeRunner(Graph graph) {
  const StatusOr<Artifact> artifact = Compile(graph.Clone());
  if (absl::IsUnimplemented(artifact.status())) {
    return EvaluatorOf(std::move(graph));
  }
  KILN_RETURN_IF_ERROR(artifact.status());
  return RunnerFor(*artifact);
}

StatusOr<Detector> DetectorFor(const Graph& graph, const CompileOptions& options) {
  KILN_ASSIGN_OR_RETURN(const auto settings, pipeline::Settings::Of(options.pipeline, options.fit));
  if (!settings.detects() || !settings.decodes()) return Detector();
  std::vector<TensorInfo> heads = OutputInfo(graph);
  for (TensorInfo& head : heads) head.type = {DType::kFloat32, head.type.shape};
  KILN_ASSIGN_OR_RETURN(pipeline::Ends ends, pipeline::Ends::For(settings, InputInfo(graph), heads));
  std::vector<TensorInfo> inputs = InputInfo(ends.back);
  pipeline::DescribeInputs(ends.back, settings, inputs);
  KILN_ASSIGN_OR_RETURN(const GraphRunner decode, MakeRunner(std::move(ends.back)));

  const float confident = settings.score_threshold + (1 - settings.score_threshold) / 5;
  return [=](Tensors outputs) -> StatusOr<std::vector<DetectedBox>> {
    std::vector<Tensor> given(outputs.begin(), outputs.end());
    while (given.size() < inputs.size()) given.push_back(inputs[given.size()].default_value.value_or(Tensor()));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> decoded, decode(given, false));
    std::vector<DetectedBox> boxes;
    const Shape shape = WithRank(decoded[0].shape(), 3);
    for (int64_t picture = 0; picture < shape[0]; ++picture) {
      for (int64_t i = 0; i < decoded[1].values<int32_t>()[picture]; ++i) {
        const float* row = &decoded[0].values<float>()[(picture * shape[1] + i) * shape[2]];
        // Boxes match only within a class, so each picture of a batch gets classes of its own.
        const float kind = row[5] * static_cast<float>(shape[0]) + static_cast<float>(picture);
        boxes.push_back({{row[0], row[1], row[2], row[3]}, kind, row[4] >= confident});
      }
    }
    return boxes;
  };
}

StatusOr<Program> ProgramOf(const Artifact& artifact) {
  if (Program::Recognizes(artifact.bytes) || !artifact.plan) return Program::Load(artifact.bytes);
  return Program::Load(WriteKilnFile(*artifact.plan));
}

StatusOr<GraphRunner> RunnerFor(const Artifact& artifact) {
  KILN_ASSIGN_OR_RETURN(Program program, ProgramOf(artifact));
  KILN_RETURN_IF_ERROR(program.CreateSession().status());
  if (program.info().state.size() != artifact.info.state.size()) return Unsupported("the file does not tell its state");
  return [pool = std::make_shared<SessionPool>(std::move(program), artifact.info)](Tensors inputs, bool continues) {
    return pool->Run(inputs, continues);
  };
}

StatusOr<SampleSource> CalibrationData::OpenSource() {
  if (hooks_.sample) {
    return SampleSource{hooks_.sample_count, [this](size_t index) -> StatusOr<std::vector<Tensor>> {
                          KILN_ASSIGN_OR_RETURN(std::vector<Tensor> sample, hooks_.sample(index));
                          return Checked(std::move(sample), inputs_);
                        }};
  }
  KILN_ASSIGN_OR_RETURN(Dataset dataset, Dataset::Open(options_.calibration, inputs_));
  if (dataset.skipped() > 0) {
    Note(hooks_, Formatted("skipped %d files in %s that are not samples", dataset.skipped(),
                           Printable(Join(options_.calibration, ", "))));
  }
  files_ = dataset.Files();
  return SampleSource{dataset.size(), [dataset](size_t index) { return dataset.Get(index); }, true};
}

Status CalibrationData::Load(const Graph& graph, size_t threads) {
  KILN_ASSIGN_OR_RETURN(SampleSource source, OpenSource());
  source.is_sequence = !graph.states().empty();
  KILN_ASSIGN_OR_RETURN(Samples samples, Samples::Load(std::move(source), threads));
  KILN_ASSIGN_OR_RETURN(survey_, SurveySamples(samples, inputs_));
  const auto needs_scale = [](const Node* node) {
    return node->op().info().has_weights && !node->result()->type().quantization;
  };
  if (options_.quantization.check) {
    if (std::ranges::any_of(AllNodes(graph), needs_scale)) KILN_RETURN_IF_ERROR(survey_.usable);
    KILN_ASSIGN_OR_RETURN(held_out_, HoldOutSamples(samples, inputs_));
  }
  samples_ = std::move(samples);
  return OkStatus();
}

StatusOr<Calibration> CalibrationData::For(const Graph& graph) {
  Calibration calibration{
      .make_runner = MakeRunner,
      .threads = options_.jobs > 0 ? options_.jobs : std::max(std::thread::hardware_concurrency(), 1U)};
  if (!available()) return calibration;
  if (!samples_) KILN_RETURN_IF_ERROR(Load(graph, calibration.threads));
  calibration.held_out = held_out_;
  calibration.samples = samples_ ? &*samples_ : nullptr;
  calibration.adapt = [this, current = InputInfo(graph)](std::vector<Tensor> sample) {
    for (size_t i = 0; i < sample.size(); ++i)
      sample[i] = ChangeLayout(sample[i], inputs_[i].layout, current[i].layout);
    return sample;
  };
  return calibration;
}

}  // namespace kiln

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

namespace kiln {
namespace {

// A session for each thread that is running at the moment.
class SessionPool {
 public:
  SessionPool(Program program, const NetInfo& info)
      : program_(std::move(program)), inputs_(info.inputs), outputs_(info.outputs) {}

  // The types are the compiler's, since a file may not record them. Such a file may also take its inputs end to end.
  StatusOr<std::vector<Tensor>> Run(Tensors given) {
    std::vector<Bytes> inputs(program_.info().inputs.size());
    for (size_t i = 0; i < given.size(); ++i) {
      const TensorType& type = inputs_[i].type;
      const bool converts = type.quantization && type != given[i].type();
      const Tensor stored = converts ? Quantize(AsFloats(given[i]), type) : given[i];
      AppendBytes(inputs[std::min(i, inputs.size() - 1)], stored.bytes());
    }
    std::vector<Tensor> outputs;
    std::vector<std::span<uint8_t>> buffers;
    for (const TensorInfo& output : outputs_) buffers.push_back(outputs.emplace_back(output.type).mutable_bytes());

    KILN_ASSIGN_OR_RETURN(Session session, Take());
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

// The native target is a hundred times faster than the reference evaluator, but only the evaluator knows every op.
StatusOr<GraphRunner> MakeRunner(Graph graph) {
  const StatusOr<Artifact> artifact = Compile(graph.Clone());
  if (absl::IsUnimplemented(artifact.status())) {
    return [shared = std::make_shared<Graph>(std::move(graph))](Tensors inputs) {
      return Evaluate(shared->Clone(), inputs);
    };
  }
  KILN_RETURN_IF_ERROR(artifact.status());
  return RunnerFor(*artifact);
}

StatusOr<std::vector<Tensor>> Checked(std::vector<Tensor> sample, const std::vector<TensorInfo>& inputs) {
  if (sample.size() != inputs.size()) {
    return BadUsage("a calibration sample has %d tensors for %d inputs", sample.size(), inputs.size());
  }
  for (size_t i = 0; i < sample.size(); ++i) {
    if (sample[i].dtype() != inputs[i].type.dtype || sample[i].shape() != inputs[i].type.shape) {
      return BadUsage("a calibration sample is %s, but input %s takes %s", ToString(sample[i].type()),
                      Quoted(inputs[i].name), ToString(inputs[i].type));
    }
    sample[i] = sample[i].ViewAs(inputs[i].type);
  }
  return sample;
}

}  // namespace

StatusOr<Program> ProgramOf(const Artifact& artifact) {
  if (Program::Recognizes(artifact.bytes) || !artifact.plan) return Program::Load(artifact.bytes);
  return Program::Load(WriteKilnFile(*artifact.plan));
}

StatusOr<GraphRunner> RunnerFor(const Artifact& artifact) {
  KILN_ASSIGN_OR_RETURN(Program program, ProgramOf(artifact));
  KILN_RETURN_IF_ERROR(program.CreateSession().status());
  return [pool = std::make_shared<SessionPool>(std::move(program), artifact.info)](Tensors inputs) {
    return pool->Run(inputs);
  };
}

StatusOr<SampleSource> CalibrationData::OpenSource() const {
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
  return SampleSource{dataset.size(), [dataset](size_t index) { return dataset.Get(index); }, true};
}

StatusOr<Calibration> CalibrationData::For(const Graph& graph) {
  Calibration calibration{
      .make_runner = MakeRunner,
      .threads = options_.jobs > 0 ? options_.jobs : std::max(std::thread::hardware_concurrency(), 1U)};
  if (!available()) return calibration;
  if (!samples_) {
    KILN_ASSIGN_OR_RETURN(SampleSource source, OpenSource());
    KILN_ASSIGN_OR_RETURN(samples_, Samples::Load(std::move(source), calibration.threads));
  }
  calibration.samples = samples_ ? &*samples_ : nullptr;
  calibration.adapt = [this, current = InputInfo(graph)](std::vector<Tensor> sample) {
    for (size_t i = 0; i < sample.size(); ++i)
      sample[i] = ChangeLayout(sample[i], inputs_[i].layout, current[i].layout);
    return sample;
  };
  return calibration;
}

}  // namespace kiln

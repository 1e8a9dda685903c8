// Where calibration gets its samples, and what it runs on.
#include <memory>

#include "driver/internal.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/ir/evaluate.h"
#include "kiln/runtime/program.h"

namespace kiln {
namespace {

// The native target is a hundred times faster than the reference evaluator, but only the evaluator knows every op.
StatusOr<GraphRunner> MakeRunner(Graph graph) {
  const StatusOr<Artifact> artifact = Compile(graph.Clone());
  if (absl::IsUnimplemented(artifact.status())) {
    return [shared = std::make_shared<Graph>(std::move(graph))](Tensors inputs) { return Evaluate(*shared, inputs); };
  }
  KILN_RETURN_IF_ERROR(artifact.status());
  KILN_ASSIGN_OR_RETURN(const Program program, Program::Load(artifact->bytes));
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
  return [shared = std::make_shared<Session>(std::move(session))](Tensors inputs) { return shared->Run(inputs); };
}

StatusOr<Calibration> FromDataset(const std::vector<std::string>& paths, const std::vector<TensorInfo>& inputs,
                                  const CompileHooks& hooks) {
  KILN_ASSIGN_OR_RETURN(Dataset dataset, WithContext(Dataset::Open(paths, inputs), "--calibration"));
  if (dataset.skipped() > 0 && hooks.on_note) {
    hooks.on_note(
        StrFormat("skipped %d files in %s that are not samples", dataset.skipped(), Printable(Join(paths, ", "))));
  }
  return Calibration{dataset.size(), [dataset](size_t index) { return dataset.Get(index); }};
}

StatusOr<std::vector<Tensor>> Relayout(std::vector<Tensor> sample, const std::vector<TensorInfo>& from,
                                       const std::vector<TensorInfo>& to) {
  if (sample.size() != from.size())
    return BadUsage("a calibration sample has %d tensors for %d inputs", sample.size(), from.size());
  for (size_t i = 0; i < sample.size(); ++i) {
    if (sample[i].dtype() != from[i].type.dtype || sample[i].shape() != from[i].type.shape) {
      return BadUsage("a calibration sample is %s, but input %s takes %s", ToString(sample[i].type()),
                      Quoted(from[i].name), ToString(from[i].type));
    }
    sample[i] = ChangeLayout(sample[i].ViewAs(from[i].type), from[i].layout, to[i].layout);
  }
  return sample;
}

}  // namespace

StatusOr<Calibration> OpenCalibration(const std::vector<TensorInfo>& parsed, const std::vector<TensorInfo>& current,
                                      const CompileOptions& options, const CompileHooks& hooks) {
  KILN_ASSIGN_OR_RETURN(Calibration calibration, hooks.sample ? Calibration{hooks.sample_count, hooks.sample}
                                                              : FromDataset(options.calibration, parsed, hooks));
  calibration.sample = [read = calibration.sample, parsed, current](size_t index) -> StatusOr<std::vector<Tensor>> {
    KILN_ASSIGN_OR_RETURN(std::vector<Tensor> sample, read(index));
    return Relayout(std::move(sample), parsed, current);
  };
  calibration.make_runner = MakeRunner;
  if (hooks.on_calibration) {
    calibration.on_progress = [report = hooks.on_calibration, total = calibration.sample_count](size_t done) {
      report(done, total);
    };
  }
  return calibration;
}

}  // namespace kiln

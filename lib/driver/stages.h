// One run from a graph of any stage to an artifact.
#pragma once

#include <memory>

#include "driver/calibration.h"
#include "driver/internal.h"
#include "driver/stage_file.h"
#include "quantize/repair.h"

namespace kiln {

/// What stays the same when a network is compiled several times over, to find which layers must stay in float.
struct Job {
  const Machine& machine;
  const Format& format;
  const CompileOptions& options;
  CalibrationData& calibration;
};

struct Outcome {
  Artifact artifact;
  /// These two are present if this run calibrated the network.
  std::optional<Verdict> verdict;
  std::optional<CalibratedGraph> calibrated;
};

/// Runs passes, shows the graph after each to the hooks, and dumps it if there is a directory.
class StageRunner {
 public:
  StageRunner(const CompileHooks& hooks, std::string dump_directory)
      : hooks_(hooks), dump_directory_(std::move(dump_directory)) {}

  const CompileHooks& hooks() const { return hooks_; }
  /// For a further run, whose dumps follow these.
  StageRunner With(const CompileHooks& hooks) const { return {hooks, *this}; }
  PassManager NewPasses();
  /// Runs the last passes on the way to `stage`.
  Status Run(Stage stage, const PassManager& passes, Checkpoint& checkpoint) const;

 private:
  StageRunner(const CompileHooks& hooks, const StageRunner& earlier)
      : hooks_(hooks), dump_directory_(earlier.dump_directory_), dumps_(earlier.dumps_) {}
  Status Dump(const Pass& pass, const Graph& graph);

  const CompileHooks& hooks_;
  std::string dump_directory_;
  std::shared_ptr<int> dumps_ = std::make_shared<int>();
  Status dump_status_;
};

/// One run, whatever it loses. A report that `start` has already stands in place of a new measurement.
StatusOr<Outcome> RunStages(Checkpoint start, Stage end, const Job& job, StageRunner& stages);

/// The same, but a calibrated network that loses too much is compiled again with layers in float, or else refused.
StatusOr<Artifact> RunWithinLoss(Checkpoint start, Stage end, const Job& job, StageRunner& stages);

}  // namespace kiln

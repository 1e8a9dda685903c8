// One run from a graph of any stage to an artifact.
#pragma once

#include "driver/calibration.h"
#include "driver/internal.h"
#include "driver/stage_file.h"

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
  /// If they were asked for: the quantised layers, the most harmful first.
  std::vector<std::string> ranked_layers;
};

/// Runs passes, shows the graph after each to the hooks, and dumps it if there is a directory.
class StageRunner {
 public:
  StageRunner(const CompileHooks& hooks, std::string dump_directory)
      : hooks_(hooks), dump_directory_(std::move(dump_directory)) {}

  const CompileHooks& hooks() const { return hooks_; }
  PassManager NewPasses();
  /// Runs the last passes on the way to `stage`.
  Status Run(Stage stage, const PassManager& passes, Checkpoint& checkpoint) const;

 private:
  Status Dump(const Pass& pass, const Graph& graph);

  const CompileHooks& hooks_;
  std::string dump_directory_;
  int dumps_ = 0;
  Status dump_status_;
};

StatusOr<Outcome> RunPipeline(Checkpoint start, Stage end, const Job& job, StageRunner& stages,
                              bool rank_layers = false);

/// The options' float layers, and as few more as it finds that bring every output within the options' `max_error`.
StatusOr<std::vector<std::string>> ChooseFloatLayers(const Checkpoint& parsed, const Job& job,
                                                     const CompileHooks& hooks);

}  // namespace kiln

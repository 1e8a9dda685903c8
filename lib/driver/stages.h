// One run from a graph of any stage to an artifact.
#pragma once

#include "driver/calibration.h"
#include "driver/internal.h"
#include "driver/stage_file.h"
#include "driver/stage_runner.h"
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

/// One compile, whatever accuracy it loses. If `start` has a quantisation report, the loss is not measured again.
StatusOr<Outcome> RunStages(Checkpoint start, Stage end, const Job& job, StageRunner& stages);

/// The same, but a calibrated network that loses too much is compiled again with layers in float, or else refused.
StatusOr<Artifact> RunWithinLoss(Checkpoint start, Stage end, const Job& job, StageRunner& stages);

}  // namespace kiln

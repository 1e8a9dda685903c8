// Where calibration gets its samples, and what it runs on.
#pragma once

#include <optional>

#include "driver/sample_review.h"
#include "kiln/driver/compile.h"
#include "kiln/runtime/program.h"
#include "quantize/judge.h"

namespace kiln {

inline bool HasCalibration(const CompileOptions& options, const CompileHooks& hooks) {
  return !options.calibration.empty() || hooks.sample != nullptr;
}

/// The samples of one compile. They are read when first needed, so that a network that cannot fit is refused at once.
class CalibrationData {
 public:
  /// Samples are read as `inputs`, which are those of the parsed graph.
  CalibrationData(std::vector<TensorInfo> inputs, const CompileOptions& options, const CompileHooks& hooks)
      : inputs_(std::move(inputs)), options_(options), hooks_(hooks) {}

  bool available() const { return HasCalibration(options_, hooks_); }

  /// For a graph whose inputs a target may have given another layout. It refers to this object.
  StatusOr<Calibration> For(const Graph& graph);

  /// These two are known after For.
  std::optional<double> pixel_coverage() const { return survey_.pixel_coverage; }
  const std::vector<std::string>& files() const { return files_; }

 private:
  StatusOr<SampleSource> OpenSource();
  Status Load(const Graph& graph, size_t threads);

  std::vector<TensorInfo> inputs_;
  const CompileOptions& options_;
  const CompileHooks& hooks_;
  std::optional<Samples> samples_;
  SampleSurvey survey_;
  size_t held_out_ = 0;
  std::vector<std::string> files_;
};

/// Decodes the graph's outputs as the options say. Empty if they ask for no boxes.
StatusOr<Detector> DetectorFor(const Graph& graph, const CompileOptions& options);

/// For generated source, which cannot be loaded, it is the same plan as a .kiln.
StatusOr<Program> ProgramOf(const Artifact& artifact);

/// Runs a compiled network. Inputs that it stores in another encoding are converted.
StatusOr<GraphRunner> RunnerFor(const Artifact& artifact);

/// Runs any graph, on this machine.
StatusOr<GraphRunner> MakeRunner(Graph graph);

}  // namespace kiln

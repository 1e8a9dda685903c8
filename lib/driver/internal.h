// The parts of the driver.
#pragma once

#include "kiln/driver/compile.h"
#include "quantize/calibrate.h"

namespace kiln {

struct Destination {
  const Target* target;
  const Format* format;
};

/// Also checks that the options make sense together, so that bad usage is found before any work is done.
StatusOr<Destination> ChooseDestination(const CompileOptions& options, const CompileHooks& hooks);

inline bool HasCalibration(const CompileOptions& options, const CompileHooks& hooks) {
  return !options.calibration.empty() || hooks.sample != nullptr;
}

inline void Warn(const CompileHooks& hooks, const std::string& message) {
  if (const auto& hook = hooks.on_warning ? hooks.on_warning : hooks.on_note) hook(message);
}

StatusOr<Normalization> ChooseNormalization(const CompileOptions& options);

/// Warns of a mean or deviation that seems meant for pixels from 0 to 1.
void CheckNormalizationUnits(const CompileOptions& options, const CompileHooks& hooks);

/// Records in each image input how the options fit and normalise pictures.
Status DescribePreprocessing(const CompileOptions& options, std::vector<TensorInfo>& inputs);

/// Makes the options' normalisation and channel order explicit nodes after each image input.
Pass AddPreprocessing(const CompileOptions& options);

/// Samples are read as `parsed` inputs, and handed on as `current` ones, whose layout a target may have changed.
StatusOr<Calibration> OpenCalibration(const std::vector<TensorInfo>& parsed, const std::vector<TensorInfo>& current,
                                      const CompileOptions& options, const CompileHooks& hooks);

}  // namespace kiln

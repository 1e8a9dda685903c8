// The parts of the driver.
#pragma once

#include "kiln/driver/compile.h"

namespace kiln {

struct Destination {
  const Target* target;
  const Format* format;
};

/// Also checks that the options make sense together, so that bad usage is found before any work is done.
StatusOr<Destination> ChooseDestination(const CompileOptions& options, const CompileHooks& hooks);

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

/// Names the worst output and the layer where the loss begins, if quantisation lost much.
std::optional<std::string> PoorResultWarning(const QuantizationReport& report);

}  // namespace kiln

// The parts of the driver.
#pragma once

#include "driver/stage_file.h"
#include "kiln/driver/compile.h"

namespace kiln {

struct Destination {
  const Target* target;
  const Format* format;
};

/// Also checks that the options make sense together, so that bad usage is found before any work is done.
StatusOr<Destination> ChooseDestination(const CompileOptions& options, bool calibrated);

inline void Note(const CompileHooks& hooks, std::string message) {
  if (hooks.on_diagnostic) hooks.on_diagnostic({Diagnostic::Severity::kNote, std::move(message)});
}

inline void Warn(const CompileHooks& hooks, std::string message) {
  if (hooks.on_diagnostic) hooks.on_diagnostic({Diagnostic::Severity::kWarning, std::move(message)});
}

/// With the names in --class-file in place of the file's own, so that nothing later needs the file.
StatusOr<CompileOptions> WithClassNames(CompileOptions options);

/// Also refuses a mean and deviation that are meant for pixels from 0 to 1.
StatusOr<Normalization> ChooseNormalization(const InputNormalization& given, bool bgr);

/// Warns of a deviation that may be meant for such pixels.
void CheckNormalizationUnits(std::span<const TensorInfo> inputs, const CompileHooks& hooks);

/// Applies the options' layouts, finds the pictures among the inputs, and makes their normalisation and channel order
/// explicit nodes. It sets `inputs` to what the graph then takes, with how each picture is fitted and normalised.
Pass AddPreprocessing(const CompileOptions& options, std::vector<TensorInfo>& inputs);

/// Completes the NetInfo of a graph of any stage, whose steps and memory are filled in already.
Status CompleteNetInfo(const Checkpoint& checkpoint, const Machine& machine, const CompileOptions& options,
                       NetInfo& info);

}  // namespace kiln

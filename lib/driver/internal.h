// The parts of the driver.
#pragma once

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

StatusOr<Normalization> ChooseNormalization(const CompileOptions& options);

/// Warns of a mean or deviation that seems meant for pixels from 0 to 1.
void CheckNormalizationUnits(const CompileOptions& options, const CompileHooks& hooks);

/// Records in each image input how the options fit and normalise pictures.
Status DescribePreprocessing(const CompileOptions& options, std::vector<TensorInfo>& inputs);

/// Makes the options' normalisation and channel order explicit nodes after each image input.
Pass AddPreprocessing(const CompileOptions& options);

/// Completes the NetInfo of a graph of any stage, whose steps and memory are filled in already.
Status CompleteNetInfo(const Graph& graph, const Machine& machine, const CompileOptions& options, NetInfo& info);

}  // namespace kiln

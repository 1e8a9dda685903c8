#include "kiln/check/check.h"

#include <absl/strings/str_format.h>

#include "commands.h"

namespace kiln::cli {

Status CheckCommand(const Arguments& arguments) {
  if (!arguments.output.empty()) {
    KILN_ASSIGN_OR_RETURN(const Artifact stage, Compile(RandomGraph(arguments.seed), {.stop_after = Stage::kParsed}));
    return WriteArtifact(stage, arguments.output);
  }
  KILN_ASSIGN_OR_RETURN(const CheckSummary summary, CheckTarget(arguments.options, arguments.seed, arguments.graphs));
  absl::PrintF("%d random graphs agree with the reference evaluator, and %d were refused\n", summary.agreed,
               summary.refused);
  for (const auto& [device, steps] : summary.steps) absl::PrintF("%s ran %d steps\n", device, steps);
  return OkStatus();
}

}  // namespace kiln::cli

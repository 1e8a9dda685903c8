#include "kiln/base/text.h"
#include "runtime/cpu/binding.h"
#include "runtime/cpu/instruction_sets.h"
#include "runtime/cpu/winograd_weights.h"

namespace kiln::cpu {
namespace {

StatusOr<const KernelSet*> ChooseKernelSet(const std::string& wanted) {
  std::vector<std::string> names;
  for (const KernelSet* set : UsableKernelSets()) {
    if (wanted.empty() || wanted == set->name) return set;
    names.emplace_back(set->name);
  }
  return BadUsage("instruction set %s is not available; this processor runs %s", Quoted(wanted), Join(names, ", "));
}

StatusOr<StepFunction> Prepare(const Step& step, const LoadOptions& options) {
  static const KernelTable kKernels = [] {
    KernelTable all = WindowKernels();
    all.merge(ElementwiseKernels());
    all.merge(AxisKernels());
    return all;
  }();
  static const KernelTable kPipelineKernels = PipelineKernels();
  const bool is_of_pipeline = kPipelineKernels.contains(step.kernel);
  if (!is_of_pipeline && !kKernels.contains(step.kernel))
    return Unsupported("kernel %s is unknown; the file is from a newer Kiln", Quoted(step.kernel));
  KILN_ASSIGN_OR_RETURN(const KernelSet* set, ChooseKernelSet(options.instruction_set));
  const auto prepare = (is_of_pipeline ? kPipelineKernels : kKernels).at(step.kernel);
  Prepared prepared = is_of_pipeline || step.outputs.size() == 1 ? prepare(step, *set) : std::nullopt;
  if (!prepared)
    return Invalid("the arguments of kernel %s do not fit its buffers; compile the model again", step.kernel);
  return *std::move(prepared);
}

KILN_REGISTER(Executor{"cpu", Prepare, TransformWinogradWeights});

}  // namespace
}  // namespace kiln::cpu

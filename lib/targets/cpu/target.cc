#include "kiln/ir/target.h"

#include "kiln/passes/passes.h"
#include "kiln/runtime/kiln_file.h"
#include "targets/cpu/tail.h"

namespace kiln::cpu {
namespace {

void AddPasses(Stage stage, const TargetSettings&, PassManager& passes) {
  if (stage != Stage::kAdapted) return;
  passes.Add(RewritePass("cpu-tails", TailPatterns()));
  // Lowering wrapped each spatial op in transposes to and from NHWC. Between neighbours they cancel.
  passes.Add(SimplifyLayout());
  passes.Add(RewritePass("cpu-split-conversions", ConversionPatterns()));
  passes.Add(RewritePass("cpu-fuse", ConvFusionPatterns()));
}

KILN_REGISTER(Target{
    .name = kCpu.target,
    .summary = "Kiln's own runtime: AVX2 with FMA where the processor has it, and portable C++ elsewhere",
    .devices = {{kCpu.name}},
    .quantization = QuantizationScheme{.activations = DType::kUInt8, .rescales_after_activation = true},
    .formats = {{"kiln", ".kiln", [](const Plan& plan, const TargetSettings&) { return WriteKilnFile(plan); }}},
    .add_passes = AddPasses,
    .native = true,
});

}  // namespace
}  // namespace kiln::cpu

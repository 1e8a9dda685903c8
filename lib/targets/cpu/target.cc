#include "kiln/ir/target.h"

#include "kiln/passes/passes.h"
#include "kiln/runtime/kiln_file.h"
#include "pipeline/pipeline.h"
#include "targets/cpu/bands/choice.h"
#include "targets/cpu/fusion.h"

namespace kiln::cpu {
namespace {

void AddPasses(Stage stage, const TargetSettings& settings, PassManager& passes) {
  if (stage != Stage::kAdapted) return;
  passes.Add(UseUnsignedBytes());
  // Lowering wrapped each spatial op in transposes to and from NHWC. Between neighbours they cancel.
  passes.Add(SimplifyLayout());
  passes.Add(pipeline::ReadHeadsAtSource());
  passes.Add(FuseTails()).Add(SeparatePrecisions());
  if (settings.fuse) passes.Add(FuseMovement());
}

KILN_REGISTER(Target{
    .name = kCpu.target,
    .summary = "Kiln's own runtime: float and int8, with AVX-512, AVX2, NEON or portable C++",
    .devices = {{kCpu.name}},
    .quantization = QuantizationScheme{.activations = DType::kUInt8, .rescales_after_activation = true},
    .formats = {{"kiln", ".kiln", [](const Plan& plan, const TargetSettings&) { return WriteKilnFile(plan); }}},
    .add_passes = AddPasses,
    .merge_layers = RunLayersInBands,
    .native = true,
});

}  // namespace
}  // namespace kiln::cpu

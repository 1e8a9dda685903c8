#include "kiln/ir/target.h"

#include "kiln/passes/passes.h"
#include "kiln/pipeline/for_targets.h"
#include "kiln/runtime/kiln_file.h"
#include "targets/cpu/bands/choice.h"
#include "targets/cpu/conv_choice.h"
#include "targets/cpu/fusion.h"
#include "targets/cpu/source/source.h"

namespace kiln::cpu {
namespace {

void AddPasses(Stage stage, const TargetSettings& settings, PassManager& passes) {
  if (stage == Stage::kOptimized) passes.Add(RecognizeRecurrentLayers()).Add(SplitDeepProducts()).Add(FoldConstants());
  if (stage != Stage::kAdapted) return;
  passes.Add(UseUnsignedBytes()).Add(StoreStateAsItIsRead());
  // Lowering wrapped each spatial op in transposes to and from NHWC. Between neighbours they cancel.
  passes.Add(SimplifyLayout()).Add(GuardReductions());
  passes.Add(pipeline::ReadHeadsAtSource());
  passes.Add(FuseTails()).Add(SeparatePrecisions());
  if (settings.fuse) passes.Add(FuseMovement());
}

Status ArrangeLayers(Schedule& schedule, const TargetSettings& settings) {
  if (settings.least_memory) AvoidWinograd(schedule);
  return RunLayersInBands(schedule, settings);
}

StatusOr<Bytes> WriteProgram(const Plan& plan, const TargetSettings& settings) {
  if (!SourceOptions::Of(settings).external_weights) return WriteKilnFile(plan);
  return BadUsage("--external-weights is for C++ source; leave it out, or name the output .cpp");
}

KILN_REGISTER(Target{
    .name = kCpu.target,
    .summary = "Kiln's own runtime or standalone C++: float and int8, with AVX-512, AVX2, NEON or portable C++",
    .devices = {{.name = kCpu.name, .has_float64 = true}},
    .quantization = QuantizationScheme{.activations = DType::kUInt8,
                                       .rescales_after_activation = true,
                                       .runs_any_encoding = true},
    .formats = {{"kiln", ".kiln", WriteProgram}, {"cpp", ".cpp", WriteSource, WriteSourceCompanions}},
    .options = InfoOf(SourceOptions::Table()),
    .add_passes = AddPasses,
    .merge_layers = ArrangeLayers,
    .is_default = true,
    .runs_on_host = true,
    .keeps_state = true,
});

KILN_REGISTER_CONVERTER(kCpu, Converter<If>{.precision = Precision::kInside, .convert = ConvertToControl});
KILN_REGISTER_CONVERTER(kCpu, Converter<Loop>{.precision = Precision::kInside, .convert = ConvertToControl});

}  // namespace
}  // namespace kiln::cpu

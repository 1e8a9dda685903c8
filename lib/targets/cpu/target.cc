#include "kiln/ir/target.h"

#include "kiln/passes/passes.h"
#include "kiln/pipeline/for_targets.h"
#include "kiln/runtime/kiln_file.h"
#include "targets/cpu/bands/choice.h"
#include "targets/cpu/conv_choice.h"
#include "targets/cpu/fusion.h"
#include "targets/cpu/integer/integer.h"
#include "targets/cpu/narrow_weights.h"
#include "targets/cpu/options.h"
#include "targets/cpu/source/footprint.h"
#include "targets/cpu/source/source.h"

namespace kiln::cpu {
namespace {

void Configure(const OptionValues& values, Target& target) {
  const CpuOptions options = CpuOptions::Of(values);
  if (options.uses_integers()) UseIntegerArithmetic(options.core(), target);
}

void AddPasses(Stage stage, const TargetSettings& settings, PassManager& passes) {
  const bool uses_integers = CpuOptions::Of(settings).uses_integers();
  if (stage == Stage::kOptimized) {
    passes.Add(RecognizeRecurrentLayers());
    if (uses_integers)
      passes.Add(RecognizeIntegerLayers()).Add(Optimize()).Add(CalibrateLstmInputs(settings.will_quantize));
    passes.Add(FuseDynamicRounding());
    if (!uses_integers)
      passes.Add(RoundHybridLayers(std::not_fn(settings.will_quantize)))
          .Add(RoundTransformersByRow(settings.will_quantize));
    passes.Add(SplitDeepProducts()).Add(FoldConstants());
  }
  if (stage != Stage::kAdapted) return;
  if (uses_integers) passes.Add(RecognizeIntegerLayers()).Add(SimplifyLayout());
  passes.Add(UseUnsignedBytes()).Add(StoreStateAsItIsRead());
  // Lowering wrapped each spatial op in transposes to and from NHWC. Between neighbours they cancel.
  passes.Add(SimplifyLayout()).Add(GuardReductions());
  passes.Add(pipeline::ReadHeadsAtSource());
  if (settings.fuse) passes.Add(FuseAttention()).Add(FuseLayerNorms());
  // A fixed-point layer has no epilogue but its clamp.
  passes.Add(FuseEpilogues([=](const Node& node) {
    return !uses_integers || node.results().empty() || !node.result()->type().quantization;
  }));
  passes.Add(SeparatePrecisions([=](const Node& node) { return !uses_integers || !RequantizesInFixedPoint(node); }));
  if (uses_integers) passes.Add(TabulateFunctions()).Add(RefuseFloatIslands(settings.allows_float));
  if (settings.fuse) passes.Add(FuseMovement());
  if (CpuOptions::Of(settings).cpu || (settings.least_memory && settings.format == "cpp")) passes.Add(WidenWeights());
}

// A microcontroller has no flash to spare for Winograd's weights, and no cache for bands to gain from.
Status ArrangeLayers(Schedule& schedule, const TargetSettings& settings) {
  const bool is_microcontroller = CpuOptions::Of(settings).cpu.has_value();
  if (settings.least_memory || is_microcontroller) UseLeastScratch(schedule);
  return RunLayersInBands(schedule, settings, settings.fuse && !is_microcontroller);
}

StatusOr<Bytes> WriteProgram(Plan& plan, const TargetSettings& settings) {
  const CpuOptions options = CpuOptions::Of(settings);
  if (options.external_weights || options.self_test) {
    return BadUsage("--%s is for C++ source; leave it out, or name the output .cpp",
                    options.self_test ? "self-test" : "external-weights");
  }
  KILN_RETURN_IF_ERROR(DescribeNeeds(plan, settings));
  return WriteKilnFile(plan);
}

KILN_REGISTER(Target{
    .name = kCpu.target,
    .summary = "Kiln's own runtime or standalone C++: float and int8, with AVX-512, AVX2, NEON or portable C++",
    .devices = {{.name = kCpu.name, .has_float64 = true}},
    .quantization = QuantizationScheme{.activations = DType::kUInt8,
                                       .rescales_after_activation = [](const Node&) { return true; },
                                       .runs_any_encoding = true},
    .formats = {{.name = "kiln", .suffix = ".kiln", .write = WriteProgram, .takes_tensors = true},
                {"cpp", ".cpp", WriteSource, WriteSourceCompanions}},
    .options = InfoOf(CpuOptions::Table()),
    .add_passes = AddPasses,
    .merge_layers = ArrangeLayers,
    .is_default = true,
    .runs_on_host = true,
    .keeps_state = true,
    .configure = Configure,
});

KILN_REGISTER_CONVERTER(kCpu, Converter<If>{.precision = Precision::kInside, .convert = ConvertToControl});
KILN_REGISTER_CONVERTER(kCpu, Converter<Loop>{.precision = Precision::kInside, .convert = ConvertToControl});

}  // namespace
}  // namespace kiln::cpu

#include "kiln/passes/passes.h"
#include "runtime/k210/kmodel_v3.h"
#include "targets/k210/cpu.h"
#include "targets/k210/lowering/matchers.h"
#include "targets/k210/lowering/passes.h"
#include "targets/k210/script.h"
#include "targets/k210/writer.h"

namespace kiln::k210 {
namespace {

void AddPasses(Stage stage, const TargetSettings& settings, PassManager& passes) {
  if (stage == Stage::kOptimized) {
    passes.Add(UseFirmwareInterface());
    passes.Add(Optimize());  // The transposes that the interface adds cancel those of an NHWC model.
    lowering::AddKpuPasses(settings, passes);
  } else if (stage == Stage::kAdapted) {
    passes.Add(LegalizeForCpu(settings));
  }
}

// How the inputs arrive and the outputs leave decides what the KPU's first and last layers do.
void SettleInterface(const TargetSettings& settings, PassManager& passes) {
  passes.Add(UseUnsignedBytes());
  // The v3 runtime can feed the KPU only bytes.
  if (WritesOnlyV3(settings) || Options::Of(settings).quantize_input) passes.Add(TakeQuantizedInputs());
  if (FeedsOnlyImagesAsBytes(settings)) passes.Add(TakeFloatsUnlessImages());
  passes.Add(GiveQuantizedOutputs(settings)).Add(lowering::TakeConversions());
}

std::string Advice(const TargetSettings& settings) {
  const std::string way_to_v4 = Profile::Of(settings).value_or(Profile{}).way_to_v4;
  if (way_to_v4.empty()) return "";
  return "give --calibration if they require quantisation, end the model before them with --output or, "
         "if v4 is all that they lack, " +
         way_to_v4;
}

KILN_REGISTER(Target{
    .name = kKpu.target,
    .summary = "Kendryte K210: convolutions on its KPU and the rest on its RISC-V core. Runs here in a simulator",
    .devices = {{.name = kKpu.name,
                 .memory = kKpuMemory,
                 .compile_region = lowering::LowerToKpu,
                 .partition = OneRegion,
                 .add_region_passes = SettleInterface},
                {.name = kCpu.name}},
    .memories = {{.capacity = kMainRamBytes, .alignment = 8},  // Firmware faults on a misaligned load.
                 {.name = kKpuMemory,
                  .capacity = kKpuRamBytes,
                  .alignment = kLineBytes,
                  .bytes = [](const TensorType& type) { return ToMapShape(type.shape).ram_bytes(); },
                  .takes_inputs = true}},
    .quantization = QuantizationScheme{.activations = DType::kUInt8,
                                       .has_16_bit_weights = true,
                                       .accumulator_bits = 36,
                                       .rescales_after_activation = lowering::CanRescaleAfter,
                                       .rescale_step = 2,
                                       .approximates_activations = true},
    .formats = {{kEitherVersion, ".kmodel", WriteKmodel, WriteCompanions},
                {v3::kFormatName, ".kmodel", WriteKmodel, WriteCompanions},
                {v4::kFormatName, ".kmodel", WriteKmodel, WriteCompanions}},
    .options = InfoOf(Options::Table()),
    .add_passes = AddPasses,
    .advice = Advice,
    .size_levels = static_cast<int>(kSizeLevels.size()),
    .leaves_tails = true,
});

}  // namespace
}  // namespace kiln::k210

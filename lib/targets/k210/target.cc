#include "kiln/passes/passes.h"
#include "pipeline/caller_source.h"
#include "runtime/k210/kmodel_v3.h"
#include "targets/k210/cpu.h"
#include "targets/k210/writer.h"

namespace kiln::k210 {
namespace {

void AddPasses(Stage stage, const TargetSettings& settings, PassManager& passes) {
  if (stage == Stage::kOptimized) {
    passes.Add(UseFirmwareInterface());
    passes.Add(Optimize());  // The transposes that the interface adds cancel those of an NHWC model.
    AddKpuPasses(stage, settings, passes);
    passes.Add(CheckAgainstFirmware(settings));
  } else if (stage == Stage::kAdapted) {
    passes.Add(UseUnsignedBytes());
    // The v3 runtime can feed the KPU only bytes.
    if (WritesOnlyV3(settings) || settings.options.contains("quantize-input")) passes.Add(TakeQuantizedInputs());
    if (FeedsOnlyImagesAsBytes(settings)) passes.Add(TakeFloatsUnlessImages());
    AddKpuPasses(stage, settings, passes);
    passes.Add(LegalizeForCpu(settings));
  }
}

KILN_REGISTER(Target{
    .name = kKpu.target,
    .summary = "Kendryte K210: convolutions on its KPU and the rest on its RISC-V core. Runs here in a simulator",
    .devices = {{kKpu.name, kKpuMemory}, {kCpu.name}},
    .memories = {{.capacity = kMainRamBytes, .alignment = 8},  // Firmware faults on a misaligned load.
                 {.name = kKpuMemory,
                  .capacity = kKpuRamBytes,
                  .alignment = kLineBytes,
                  .bytes = [](const TensorType& type) { return ToMapShape(type.shape).ram_bytes(); },
                  .takes_inputs = true}},
    .quantization = QuantizationScheme{.activations = DType::kUInt8,
                                       .has_16_bit_weights = true,
                                       .accumulator_bits = 36},
    .formats = {{kEitherVersion, ".kmodel", WriteKmodel, pipeline::WriteCallerSource},
                {v3::kFormatName, ".kmodel", WriteKmodel, pipeline::WriteCallerSource},
                {v4::kFormatName, ".kmodel", WriteKmodel, pipeline::WriteCallerSource}},
    .options = {{"firmware", "NAME",
                 "What a kmodel is for: sdk (the default), maixpy, maixpy-minimum, canmv, early-v4 or sdk-0.5.6"},
                {"ram-budget", "SIZE",
                 "The main RAM for a kmodel and its working memory, such as 2.5M; by default the firmware's"},
                {"quantize-input", "",
                 "A kmodel's float input becomes uint8, with the scale and zero point that `info` gives"},
                {"strip", "", "Leave names and output shapes out of a kmodel; firmware never reads them"}},
    .add_passes = AddPasses,
});

}  // namespace
}  // namespace kiln::k210

#include "kiln/passes/passes.h"
#include "runtime/k210/kmodel_v4.h"
#include "targets/k210/k210.h"

namespace kiln::k210 {
namespace {

void AddPasses(Stage stage, const TargetSettings&, PassManager& passes) {
  if (stage == Stage::kOptimized) {
    passes.Add(UseFirmwareInterface());
    passes.Add(Optimize());  // The transposes that the interface adds cancel those of an NHWC model.
  } else if (stage == Stage::kAdapted) {
    passes.Add(RewritePass("k210-legalize", CpuLegalizationPatterns()));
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
    .quantization = QuantizationScheme{DType::kUInt8},
    .formats = {{v4::kFormatName, ".kmodel", WriteKmodelV4}},
    .options = {{"strip", "", "Leave names and output shapes out of a kmodel; firmware never reads them"}},
    .add_passes = AddPasses,
});

}  // namespace
}  // namespace kiln::k210

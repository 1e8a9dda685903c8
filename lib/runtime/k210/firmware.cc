#include "runtime/k210/firmware.h"

#include "runtime/k210/kmodel_v3.h"
#include "runtime/k210/kmodel_v4.h"

namespace kiln::k210 {
namespace {

constexpr int64_t kMiB = 1 << 20;

using V3 = Firmware::V3;
using V4 = Firmware::V4;

// The budgets are 6 MiB less the published sizes of each firmware, its frame buffers and its Python heap.
constexpr Firmware kFirmware[] = {
    {"sdk", 5 * kMiB, V3::kWhole, V4::kWhole},
    {"maixpy", 2 * kMiB, V3::kWhole, V4::kWhole},
    {"maixpy-minimum", 7 * kMiB / 2, V3::kWhole, V4::kNone},
    {"canmv", 2 * kMiB, V3::kWhole, V4::kWhole},
    {"early-v4", 5 * kMiB, V3::kWhole, V4::kEarly},
    {"sdk-0.5.6", 5 * kMiB, V3::kKpuFirst, V4::kNone},
    {"freertos", 5 * kMiB, V3::kOld, V4::kNone},
};

template <class Enum>
bool Between(uint32_t code, Enum first, Enum last) {
  return Enum{code} >= first && Enum{code} <= last;
}

}  // namespace

bool Firmware::Executes(int version, uint32_t code) const {
  if (version == 3) {
    return v3 != V3::kOld || !Between(code, v3::LayerType::kQuantizedResizeNearest, v3::LayerType::kLogistic);
  }
  return v4 == V4::kWhole ||
         (v4 == V4::kEarly && !Between(code, v4::Opcode::kQuantizedConv2D, v4::Opcode::kStackProgram));
}

std::optional<std::string> Firmware::Objection(const Kmodel& model) const {
  if (model.version == 4 && v4 == V4::kNone) return "does not load kmodel v4";
  for (const Operation& operation : model.operations) {
    if (!operation.compute || !Executes(model.version, operation.code)) return "lacks " + operation.name;
  }
  if (model.version == 3 && v3 != V3::kWhole && !model.operations[0].kpu_layer) {
    return "needs a first layer that runs on the KPU";
  }
  return std::nullopt;
}

std::span<const Firmware> AllFirmware() { return kFirmware; }

}  // namespace kiln::k210

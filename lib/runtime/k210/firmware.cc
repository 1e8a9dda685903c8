#include "runtime/k210/firmware.h"

#include "runtime/k210/kmodel_v4.h"

namespace kiln::k210 {
namespace {

constexpr int64_t kMiB = 1 << 20;

using V4 = Firmware::V4;

// The budgets are 6 MiB less the published sizes of each firmware, its frame buffers and its Python heap.
constexpr Firmware kFirmware[] = {
    {"sdk", 5 * kMiB, V4::kWhole},   {"maixpy", 2 * kMiB, V4::kWhole},   {"maixpy-minimum", 7 * kMiB / 2, V4::kNone},
    {"canmv", 2 * kMiB, V4::kWhole}, {"early-v4", 5 * kMiB, V4::kEarly}, {"sdk-0.5.6", 5 * kMiB, V4::kNone, false},
};

}  // namespace

std::optional<std::string> Firmware::Objection(const Kmodel& model) const {
  if (model.version == 4 && v4 == V4::kNone) return "does not load kmodel v4";
  for (const Operation& operation : model.operations) {
    const v4::Opcode opcode{operation.code};
    const bool is_late =
        model.version == 4 && opcode >= v4::Opcode::kQuantizedConv2D && opcode <= v4::Opcode::kStackProgram;
    if (!operation.compute || (is_late && v4 == V4::kEarly)) return "lacks " + operation.name;
  }
  if (model.version == 3 && !v3_takes_floats && !model.operations[0].kpu_layer) {
    return "needs a first layer that runs on the KPU";
  }
  return std::nullopt;
}

std::span<const Firmware> AllFirmware() { return kFirmware; }

}  // namespace kiln::k210

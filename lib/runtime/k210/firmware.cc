#include "runtime/k210/firmware.h"

#include <algorithm>

#include "kiln/base/text.h"
#include "runtime/k210/kmodel_v4.h"

namespace kiln::k210 {
namespace {

constexpr int64_t kMiB = 1 << 20;

using V4 = Firmware::V4;

// The budgets are 6 MiB less the published sizes of each firmware, its frame buffers and its Python heap.
constexpr Firmware kFirmware[] = {
    {"sdk", 5 * kMiB, V4::kWhole},
    {.name = "maixpy", .budget = 2 * kMiB, .v4 = V4::kWhole, .drops_dense_activation = true, .is_maixpy = true},
    {.name = "maixpy-minimum",
     .budget = 7 * kMiB / 2,
     .v4 = V4::kNone,
     .drops_dense_activation = true,
     .is_maixpy = true},
    {.name = "canmv", .budget = 2 * kMiB, .v4 = V4::kWhole, .is_canmv = true},
    {"early-v4", 5 * kMiB, V4::kEarly},
    {.name = "sdk-0.5.6",
     .budget = 5 * kMiB,
     .v4 = V4::kNone,
     .v3_takes_floats = false,
     .drops_dense_activation = true},
};

// Whether anything reads a byte of main memory after operation `writer`, before it is written again.
bool IsReadAfter(const Kmodel& model, size_t writer, const Place& byte) {
  const auto touches = [&](const Place& place) { return place.Overlaps(byte); };
  for (const Operation& operation : std::span(model.operations).subspan(writer + 1)) {
    if (std::ranges::any_of(operation.inputs, touches)) return true;
    if (std::ranges::any_of(operation.outputs, touches)) return false;
  }
  return std::ranges::any_of(model.outputs, touches);
}

std::optional<std::string> MaixPyV3Fault(const Kmodel& model, const NetInfo& info) {
  std::optional<MapShape> last_result;
  for (size_t i = 0; i < model.operations.size(); ++i) {
    const Operation& layer = model.operations[i];
    if (!layer.kpu_layer) continue;
    last_result = layer.kpu_layer->config.output();
    const Place& sent = layer.outputs.back();
    if (sent.memory == Memory::kMain && MaixPyDropsLastByte(last_result->width) &&
        IsReadAfter(model, i, {Memory::kMain, sent.start + sent.type.byte_size() - 1, {DType::kUInt8, {1}}})) {
      return Formatted("loses the last byte of a v3 result that is %d wide", last_result->width);
    }
  }
  if (const std::optional<MapShape> grid = YoloGrid(info.outputs); grid && last_result && grid != last_result) {
    return Formatted("would decode the v3 output of %dx%dx%d as a YOLO grid of %dx%dx%d, the last KPU layer's",
                     grid->channels, grid->height, grid->width, last_result->channels, last_result->height,
                     last_result->width);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> Firmware::Objection(const Kmodel& model, const NetInfo& info) const {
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
  for (const TensorInfo& input : info.inputs) {
    if (is_maixpy && input.type.dtype != DType::kFloat32 && (info.inputs.size() > 1 || !IsImage(input.type.shape))) {
      return Formatted("feeds one image or a list of floats, and not the bytes of input %s", Quoted(input.name));
    }
  }
  return V3Fault(model, info);
}

std::optional<std::string> Firmware::V3Fault(const Kmodel& model, const NetInfo& info) const {
  if (model.version != 3) return std::nullopt;
  if (drops_dense_activation && std::ranges::any_of(model.operations, &Operation::has_dense_activation)) {
    return "drops the ReLU of a v3 dense layer";
  }
  return is_maixpy ? MaixPyV3Fault(model, info) : std::nullopt;
}

std::span<const Firmware> AllFirmware() { return kFirmware; }

bool IsImage(const Shape& shape) { return shape.size() == 4 && shape[0] == 1 && (shape[1] == 1 || shape[1] == 3); }

std::optional<MapShape> YoloGrid(std::span<const TensorInfo> outputs) {
  constexpr int64_t kFewestChannels = 6;
  if (outputs.size() != 1 || outputs[0].type.rank() != 4) return std::nullopt;
  const Shape& shape = outputs[0].type.shape;
  if (shape[0] != 1 || shape[1] < kFewestChannels || shape[2] * shape[3] == 1) return std::nullopt;
  return MapShape{shape[1], shape[2], shape[3]};
}

}  // namespace kiln::k210

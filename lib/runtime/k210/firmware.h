// The kinds of firmware that K210 owners run, and which kmodels each gets right.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kiln/base/net_info.h"
#include "runtime/k210/kmodel.h"

namespace kiln::k210 {

struct Firmware {
  enum class V4 : uint8_t {
    kNone,
    /// As in early November 2019. Later opcodes came under the same version number.
    kEarly,
    kWhole,
  };

  std::string_view name;
  /// An estimate of the main RAM that is left for a model's file and working memory.
  int64_t budget;
  V4 v4;
  /// Whether a v3 model may start with a dense layer. All of them run v3 otherwise.
  bool v3_takes_floats = true;
  /// Whether it ignores the activation of a v3 dense layer.
  bool drops_dense_activation = false;
  /// Whether it has MaixPy's closed v3 runtime, and can feed only an image or a list of floats.
  bool is_maixpy = false;
  /// Whether it has CanMV's class KPU.
  bool is_canmv = false;

  /// Why it cannot run the model as the simulator does, memory apart, as in "does not load kmodel v4".
  std::optional<std::string> Objection(const Kmodel& model, const NetInfo& info) const;
  /// What it would get wrong in a v3 file that it runs.
  std::optional<std::string> V3Fault(const Kmodel& model, const NetInfo& info) const;
};

/// The first is the default.
std::span<const Firmware> AllFirmware();

/// MaixPy feeds bytes only as an image, which has one channel or three.
bool IsImage(const Shape& shape);

/// The map that MaixPy's `run_yolo2` could be asked to decode: a lone output with several cells, and channels enough
/// for a box and one class.
std::optional<MapShape> YoloGrid(std::span<const TensorInfo> outputs);

/// Unless a script asks for DMA, MaixPy copies a v3 layer's result itself. That copy stops one byte short if the rows
/// fill whole lines.
inline bool MaixPyDropsLastByte(int64_t width) { return width % kLineBytes == 0; }

}  // namespace kiln::k210

// The kinds of firmware that K210 owners run, and which kmodels each can take.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/k210/kmodel.h"

namespace kiln::k210 {

struct Firmware {
  enum class V3 : uint8_t {
    /// Without the three layer types of 2019, and the first layer must be on the KPU.
    kOld,
    /// The first layer must be on the KPU.
    kKpuFirst,
    kWhole,
  };
  enum class V4 : uint8_t {
    kNone,
    /// As in early November 2019. Later opcodes came under the same version number.
    kEarly,
    kWhole,
  };

  std::string_view name;
  /// An estimate of the main RAM that is left for a model's file and working memory.
  int64_t budget;
  V3 v3;
  V4 v4;

  /// Whether it executes a layer type or opcode of that version.
  bool Executes(int version, uint32_t code) const;
  /// Why it cannot run the model, memory apart, as in "does not load kmodel v4".
  std::optional<std::string> Objection(const Kmodel& model) const;
};

/// The first is the default.
std::span<const Firmware> AllFirmware();

}  // namespace kiln::k210

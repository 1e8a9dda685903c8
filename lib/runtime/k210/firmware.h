// The kinds of firmware that K210 owners run, and which kmodels each can take.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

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

  /// Why it cannot run the model, memory apart, as in "does not load kmodel v4".
  std::optional<std::string> Objection(const Kmodel& model) const;
};

/// The first is the default.
std::span<const Firmware> AllFirmware();

}  // namespace kiln::k210

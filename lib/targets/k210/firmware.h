// What the user's choice of firmware and format allows.
#pragma once

#include "kiln/ir/target.h"
#include "runtime/k210/firmware.h"

namespace kiln::k210 {

/// The format that chooses between the two versions.
inline constexpr std::string_view kEitherVersion = "kmodel";

struct Profile {
  static StatusOr<Profile> Of(const TargetSettings& settings);

  /// The error for a model that needs `bytes` for `purpose`, such as "its weights".
  Status OverBudget(std::string_view purpose, int64_t bytes) const;

  const Firmware* firmware = nullptr;
  /// For the file and its working memory.
  int64_t budget = 0;
  bool allows_v3 = true, allows_v4 = true;
  /// What would allow v4, if it is not allowed.
  std::string way_to_v4;
};

/// These two give the defaults for settings that Profile::Of refuses, which the first pass reports.
bool WritesOnlyV3(const TargetSettings& settings);
bool WritesOnlyV4(const TargetSettings& settings);

/// Refuses, before calibration, a model that is sure to need what its format lacks.
Pass CheckAgainstFirmware(const TargetSettings& settings);

}  // namespace kiln::k210

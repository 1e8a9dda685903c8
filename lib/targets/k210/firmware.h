// What the user's choice of firmware and format allows.
#pragma once

#include <algorithm>

#include "kiln/ir/target.h"
#include "runtime/k210/firmware.h"
#include "targets/k210/size_tradeoff.h"

namespace kiln::k210 {

/// The format that chooses between the two versions.
inline constexpr std::string_view kEitherVersion = "kmodel";

struct Options {
  static const std::vector<Option<Options>>& Table();
  static Options Of(const TargetSettings& settings);

  /// Null if none is named.
  const Firmware* firmware = nullptr;
  std::optional<int64_t> ram_budget;
  bool quantize_input = false, quantize_output = false, strip = false;
};

/// What a kmodel must keep to, given the options.
struct Profile {
  static StatusOr<Profile> Of(const TargetSettings& settings);

  /// The error for a model that needs `bytes` for `purpose`, such as "its weights".
  Status OverBudget(std::string_view purpose, int64_t bytes) const;

  /// Whether any of `readers` has a property.
  bool Any(bool Firmware::* property) const { return std::ranges::any_of(readers, property); }

  const Firmware* firmware = nullptr;
  /// The firmware on which the file must be right if it loads: the one that was named, or else all.
  std::span<const Firmware> readers;
  /// Bytes of main RAM, for the file and its working memory.
  int64_t budget = 0;
  bool allows_v3 = true, allows_v4 = true;
  /// Advice for the user on how to allow v4. Empty if it is allowed.
  std::string way_to_v4;
  SizeTradeoff tradeoff = kSizeLevels[0];
  /// Whether layers of a v3 file may point at the same tables.
  bool shares_tables = false;
};

/// For a refusal: "4096 for output 'y'", and for floats what would make it less.
std::string DescribeOutputSize(const std::string& name, const TensorType& type);

/// These two give the defaults for settings that Profile::Of refuses, which the first pass reports.
bool WritesOnlyV3(const TargetSettings& settings);
bool WritesV3ForMaixPy(const TargetSettings& settings);

/// Whether an input that is not an image must be floats, which is all that MaixPy could feed it.
bool FeedsOnlyImagesAsBytes(const TargetSettings& settings);

}  // namespace kiln::k210

#include "targets/k210/firmware.h"

#include "kiln/base/diagnostic.h"
#include "kiln/base/text.h"
#include "runtime/k210/kmodel_v3.h"
#include "runtime/k210/kmodel_v4.h"

namespace kiln::k210 {

const std::vector<Option<Options>>& Options::Table() {
  static const std::vector<Option<Options>> kOptions = [] {
    std::vector<std::pair<std::string, const Firmware*>> names;
    for (const Firmware& one : AllFirmware()) names.emplace_back(one.name, &one);
    return std::vector<Option<Options>>{
        {"firmware", option_values::OneOf(names), &Options::firmware, "What a kmodel is for; by default sdk"},
        {"ram-budget", option_values::Optional(option_values::ByteCount("SIZE", kMainRamBytes)), &Options::ram_budget,
         "The main RAM for a kmodel and its working memory, such as 2.5M; by default the firmware's"},
        {"quantize-input", option_values::Flag(), &Options::quantize_input,
         "A kmodel's float input becomes uint8, with the scale and zero point that `info` gives"},
        {"quantize-output", option_values::Flag(), &Options::quantize_output,
         "A kmodel's outputs stay uint8 where its last layers give bytes, with the scales that `info` gives. A "
         "detector's heads always do"},
        {"strip", option_values::Flag(), &Options::strip,
         "Leave names and output shapes out of a kmodel; firmware never reads them"}};
  }();
  return kOptions;
}

// The driver has checked each value.
Options Options::Of(const TargetSettings& settings) { return ReadOptions(Table(), settings.options).value(); }

StatusOr<Profile> Profile::Of(const TargetSettings& settings) {
  Profile profile{
      .firmware = &AllFirmware().front(), .readers = AllFirmware(), .allows_v3 = settings.format != v4::kFormatName};
  const Options options = Options::Of(settings);
  if (options.firmware != nullptr) {
    profile.firmware = options.firmware;
    profile.readers = {profile.firmware, 1};
  }
  profile.budget = options.ram_budget.value_or(profile.firmware->budget);

  if (profile.firmware->v4 == Firmware::V4::kNone) {
    profile.way_to_v4 = Formatted("choose another firmware than %s, which loads only v3", profile.firmware->name);
  } else if (settings.weight_bits == 16) {
    profile.way_to_v4 = "leave out --weights-bits 16, which only v3 has";
  } else if (settings.format == v3::kFormatName) {
    profile.way_to_v4 = "write kmodel v4";
  }
  profile.allows_v4 = profile.way_to_v4.empty();
  if (!profile.allows_v3 && !profile.allows_v4) return BadUsage("to write kmodel v4, %s", profile.way_to_v4);

  profile.tradeoff = kSizeLevels.at(settings.size_level);
  profile.tradeoff.leaves_kpu &= profile.allows_v4 && profile.firmware->v4 == Firmware::V4::kWhole;
  // MaixPy's kpu.load_flash holds one layer's body at a time, so it cannot follow a pointer to another layer's tables.
  profile.shares_tables = settings.size_level > 0 || !profile.Any(&Firmware::is_maixpy);
  return profile;
}

Status Profile::OverBudget(std::string_view purpose, int64_t bytes) const {
  const Status error = TooLarge(
      "the model needs %d bytes of main RAM for %s, but the budget for firmware %s is %d; use a smaller model or "
      "input, another --firmware, or --ram-budget if yours leaves more",
      bytes, purpose, firmware->name, budget);
  return WithBytesNeeded(error, bytes);
}

std::string DescribeOutputSize(const std::string& name, const TensorType& type) {
  return Formatted("%d for output %s%s", type.byte_size(), Quoted(name),
                   type.dtype == DType::kFloat32 ? " as floats, which --quantize-output or --detect can avoid" : "");
}

bool WritesOnlyV3(const TargetSettings& settings) { return !Profile::Of(settings).value_or(Profile{}).allows_v4; }
bool WritesV3ForMaixPy(const TargetSettings& settings) {
  return WritesOnlyV3(settings) && Profile::Of(settings).value_or(Profile{}).Any(&Firmware::is_maixpy);
}

bool FeedsOnlyImagesAsBytes(const TargetSettings& settings) {
  const Profile profile = Profile::Of(settings).value_or(Profile{});
  if (Options::Of(settings).quantize_input || !profile.Any(&Firmware::is_maixpy)) return false;
  // Feeding floats to v3 needs an extra first layer, which is added only if MaixPy is named.
  return profile.allows_v4 || profile.firmware->is_maixpy;
}

}  // namespace kiln::k210

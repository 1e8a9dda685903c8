#include "targets/k210/firmware.h"

#include <absl/strings/numbers.h>

#include "kiln/base/text.h"
#include "runtime/k210/kmodel_v3.h"
#include "targets/k210/steps.h"

namespace kiln::k210 {
namespace {

StatusOr<const Firmware*> FindFirmware(std::string_view name) {
  std::vector<std::string> names;
  for (const Firmware& firmware : AllFirmware()) {
    if (firmware.name == name) return &firmware;
    names.emplace_back(firmware.name);
  }
  return BadUsage("there is no firmware %s; the choices are %s", Quoted(name), Join(names, ", "));
}

StatusOr<int64_t> ParseBudget(const std::string& text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string unit = text.substr(digits);
  const double factor = unit.empty()                   ? 1
                        : unit == "K" || unit == "KiB" ? 1 << 10
                        : unit == "M" || unit == "MiB" ? 1 << 20
                                                       : 0;
  double number = 0;
  if (!absl::SimpleAtod(text.substr(0, digits), &number) || number * factor < 1 || number * factor > kMainRamBytes) {
    return BadUsage("--ram-budget takes a size of up to 6M, such as 3000000, 2800K or 2.5M, not %s", Quoted(text));
  }
  return static_cast<int64_t>(number * factor);
}

// ---- What is known before calibration

bool WillRunOnCpu(Node& node, const Machine& machine, const TargetSettings& settings) {
  const RegisteredConverter* kpu = machine.converter(kKpu.name, node.op().name());
  if (node.device == kCpu.name || kpu == nullptr) return true;
  return !(settings.will_quantize(node) || node.result()->type().quantization) ||
         !std::ranges::all_of(kpu->limits, [&](const auto& limit) { return limit.holds(node); });
}

// What v3 lacks for a node on the CPU, however it is quantised. The writer finds the rest.
std::optional<std::string> LackedByV3(Node& node) {
  if (node.is<Conv2D>()) return "convolution on the CPU";
  if (node.is<MatMul>() || node.is<Resample>() || node.is<LayerNorm>()) return std::string(node.op().name());
  if (const NodeRef<Reduce> reduce(node); reduce && reduce->kind != Reduce::Kind::kMean)
    return "reduction but the mean";
  if (const NodeRef<Softmax> softmax(node); softmax) {
    const AxisSplit split = SplitAtAxis(node.input()->shape(), softmax->axis);
    if (split.outer * split.inner > v3::kLongestCpuRun) return "softmax of so many rows";
  }
  if (const NodeRef<Binary> binary(node);
      binary && binary->kind != Binary::Kind::kAdd && binary->kind != Binary::Kind::kSub) {
    const auto is_many = [](const Value* value) { return value->type().element_count() > 1; };
    if (std::ranges::all_of(node.inputs(), is_many)) return Formatted("%s of two tensors", Name(binary->kind));
  }
  return std::nullopt;
}

Status Check(const Graph& graph, const TargetSettings& settings) {
  KILN_ASSIGN_OR_RETURN(const Profile profile, Profile::Of(settings));
  if (profile.allows_v4) return OkStatus();

  KILN_ASSIGN_OR_RETURN(const Target* target, FindTarget(kCpu.target));
  KILN_ASSIGN_OR_RETURN(const Machine machine, Machine::For(*target));
  std::vector<std::string> refusals;
  for (Node* node : graph.order()) {
    const std::optional<std::string> lacked = NeedsDevice(*node) ? LackedByV3(*node) : std::nullopt;
    if (lacked && WillRunOnCpu(*node, machine, settings)) {
      refusals.push_back(Formatted("%s: v3 has no %s", Describe(*node), *lacked));
    }
  }
  if (refusals.empty()) return OkStatus();
  return Unsupported("kmodel v3 cannot express %d of the nodes; %s, or end the model before them with --output:\n  %s",
                     refusals.size(), profile.way_to_v4, Join(refusals, "\n  "));
}

}  // namespace

StatusOr<Profile> Profile::Of(const TargetSettings& settings) {
  Profile profile{
      .firmware = &AllFirmware().front(), .readers = AllFirmware(), .allows_v3 = settings.format != v4::kFormatName};
  if (const auto name = settings.options.find("firmware"); name != settings.options.end()) {
    KILN_ASSIGN_OR_RETURN(profile.firmware, FindFirmware(name->second));
    profile.readers = {profile.firmware, 1};
  }
  profile.budget = profile.firmware->budget;
  if (const auto budget = settings.options.find("ram-budget"); budget != settings.options.end()) {
    KILN_ASSIGN_OR_RETURN(profile.budget, ParseBudget(budget->second));
  }

  if (profile.firmware->v4 == Firmware::V4::kNone) {
    profile.way_to_v4 = Formatted("choose another firmware than %s, which loads only v3", profile.firmware->name);
  } else if (settings.weight_bits == 16) {
    profile.way_to_v4 = "leave out --weights-bits 16, which only v3 has";
  } else if (settings.format == v3::kFormatName) {
    profile.way_to_v4 = "write kmodel v4";
  }
  profile.allows_v4 = profile.way_to_v4.empty();
  if (!profile.allows_v3 && !profile.allows_v4) return BadUsage("to write kmodel v4, %s", profile.way_to_v4);
  return profile;
}

Status Profile::OverBudget(std::string_view purpose, int64_t bytes) const {
  return TooLarge(
      "the model needs %d bytes of main RAM for %s, but the budget for firmware %s is %d; use a smaller model or "
      "input, another --firmware, or --ram-budget if yours leaves more",
      bytes, purpose, firmware->name, budget);
}

bool WritesOnlyV3(const TargetSettings& settings) { return !Profile::Of(settings).value_or(Profile{}).allows_v4; }
bool WritesOnlyV4(const TargetSettings& settings) { return !Profile::Of(settings).value_or(Profile{}).allows_v3; }
bool WritesV3ForMaixPy(const TargetSettings& settings) {
  return WritesOnlyV3(settings) && Profile::Of(settings).value_or(Profile{}).Any(&Firmware::is_maixpy);
}

bool FeedsOnlyImagesAsBytes(const TargetSettings& settings) {
  const Profile profile = Profile::Of(settings).value_or(Profile{});
  if (settings.options.contains("quantize-input") || !profile.Any(&Firmware::is_maixpy)) return false;
  // v3 takes floats only by a detour, which is not made unless MaixPy is named.
  return profile.allows_v4 || profile.firmware->is_maixpy;
}

Pass CheckAgainstFirmware(const TargetSettings& settings) {
  return {"k210-check-firmware", [&settings](Graph& graph) { return Check(graph, settings); }};
}

}  // namespace kiln::k210

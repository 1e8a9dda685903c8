// The one table of options, which the command line, its help and the C API all go through.
#include "kiln/driver/options.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "driver/calibration.h"
#include "driver/internal.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

// Each setter gives false for a value of the wrong form.

template <std::string CompileOptions::* kMember>
bool SetText(CompileOptions& options, const std::string& value) {
  options.*kMember = value;
  return !value.empty();
}

template <bool CompileOptions::* kMember>
bool SetFlag(CompileOptions& options, const std::string& value) {
  return absl::SimpleAtob(value, &(options.*kMember));
}

template <std::vector<float> CompileOptions::* kMember>
bool SetNumbers(CompileOptions& options, const std::string& value) {
  std::vector<float>& numbers = options.*kMember = {};
  for (const absl::string_view text : absl::StrSplit(value, ',')) {
    if (!absl::SimpleAtof(text, &numbers.emplace_back()) || !std::isfinite(numbers.back())) return false;
  }
  return true;
}

bool SetInputShape(CompileOptions& options, const std::string& value) {
  const size_t equals = value.rfind('=');
  const bool named = equals != std::string::npos;
  Shape& shape = options.input_shapes[named ? value.substr(0, equals) : ""] = {};
  for (const absl::string_view text : absl::StrSplit(value.substr(named ? equals + 1 : 0), absl::ByAnyChar("x,"))) {
    if (!absl::SimpleAtoi(text, &shape.emplace_back()) || shape.back() < 1) return false;
  }
  return true;
}

template <std::vector<std::string> CompileOptions::* kMember>
bool AddText(CompileOptions& options, const std::string& value) {
  return !(options.*kMember).emplace_back(value).empty();
}

bool SetFit(CompileOptions& options, const std::string& value) {
  const std::optional<Fit> fit = ParseFit(value);
  options.fit = fit.value_or(Fit{});
  return fit.has_value();
}

bool SetWeightBits(CompileOptions& options, const std::string& value) {
  return absl::SimpleAtoi(value, &options.quantization.weight_bits) && (value == "8" || value == "16");
}

bool SetRanges(CompileOptions& options, const std::string& value) {
  const std::string_view* name = std::ranges::find(kRangeMethodNames, value);
  options.quantization.ranges = static_cast<RangeMethod>(name - kRangeMethodNames);
  return name != std::end(kRangeMethodNames);
}

bool SkipMethod(CompileOptions& options, const std::string& value) {
  constexpr std::pair<std::string_view, bool QuantizationOptions::*> kMethods[] = {
      {"equalization", &QuantizationOptions::equalize},
      {"rounding", &QuantizationOptions::compensate_rounding},
      {"bias-correction", &QuantizationOptions::correct_bias},
      {"output-ranges", &QuantizationOptions::output_channel_ranges}};
  const auto* method = std::ranges::find_if(kMethods, [&](const auto& one) { return one.first == value; });
  if (method != std::end(kMethods)) options.quantization.*method->second = false;
  return method != std::end(kMethods);
}

bool AddFloatLayer(CompileOptions& options, const std::string& value) {
  return !options.quantization.float_layers.emplace_back(value).empty();
}

bool SetMaxError(CompileOptions& options, const std::string& value) {
  double& bound = options.quantization.max_error.emplace();
  return absl::SimpleAtod(value, &bound) && bound > 0 && std::isfinite(bound);
}

bool SetJobs(CompileOptions& options, const std::string& value) {
  return absl::SimpleAtoi(value, &options.jobs) && options.jobs >= 1 && options.jobs <= 1024;
}

struct Option {
  OptionInfo info;
  bool (*set)(CompileOptions&, const std::string&);
};

constexpr Option kOptions[] = {
    {{"target", "NAME", "The machine to compile for; by default the output's suffix decides"},
     SetText<&CompileOptions::target>},
    {{"format", "NAME", "The kind of file to write; by default the output's suffix decides"},
     SetText<&CompileOptions::format>},
    {{"input-shape", "[NAME=]1x3x224x224", "Sets an input's shape, in the model's own layout", true}, SetInputShape},
    {{"output", "NAME", "Ends the model at this tensor, leaving out what follows; repeat it for several", true},
     AddText<&CompileOptions::outputs>},
    {{"mean", "M[,M,M]", "real = (pixel - mean) / std with pixels in 0..255; compiled in, so the input becomes uint8"},
     SetNumbers<&CompileOptions::mean>},
    {{"std", "S[,S,S]", "See --mean. Both are in the model's order of channels"},
     SetNumbers<&CompileOptions::deviation>},
    {{"normalize", "0to1|n1to1|imagenet", "A usual choice of mean and std"}, SetText<&CompileOptions::normalize>},
    {{"bgr", "", "The model wants BGR; the compiled network takes RGB and swaps the channels itself"},
     SetFlag<&CompileOptions::bgr>},
    {{"fit", "stretch|crop:FRACTION|letterbox:VALUE",
      "How a picture is brought to the input's size; remembered for run and eval"},
     SetFit},
    {{"calibration", "PATH",
      "A folder tree of images, .npy or .bin files, or one .npy of stacked samples; turns quantisation on. Repeat it "
      "for several inputs",
      true},
     AddText<&CompileOptions::calibration>},
    {{"weights-bits", "8|16", "The width of quantised weights; 16 is for a target that has them"}, SetWeightBits},
    {{"ranges", "auto|minmax|percentile|kl|mse",
      "How activations' ranges are chosen; auto measures each and keeps the best"},
     SetRanges},
    {{"float-layer", "NAME", "Keeps this layer in float, on the CPU; repeat it for several", true}, AddFloatLayer},
    {{"max-error", "FRACTION", "Keeps the fewest layers in float that bring each output's relative error within this"},
     SetMaxError},
    {{"skip-method", "equalization|rounding|bias-correction|output-ranges",
      "Quantises without one method, to find a fault; repeat it for several", true},
     SkipMethod},
    {{"jobs", "N", "Threads for calibration; by default one for each core. The result does not depend on it"}, SetJobs},
    {{"dump-ir", "DIR", "Writes the graph after each pass, as text and as Graphviz"},
     SetText<&CompileOptions::dump_directory>},
};

bool Declares(const Target& target, std::string_view key) {
  return std::ranges::count(target.options, key, &OptionInfo::key) > 0;
}

bool SetTargetOption(CompileOptions& options, const OptionInfo& info, const std::string& value) {
  bool on = true;
  if (info.value_name.empty() && !absl::SimpleAtob(value, &on)) return false;
  options.target_options[std::string(info.key)] = value;
  if (!on) options.target_options.erase(std::string(info.key));
  return true;
}

std::vector<Destination> AllDestinations() {
  std::vector<Destination> destinations;
  for (const Target* target : Targets()) {
    for (const Format& format : target->formats) destinations.push_back({target, &format});
  }
  std::ranges::stable_partition(destinations,
                                [](const Destination& destination) { return destination.target->native; });
  return destinations;
}

// Those that the options leave open, best first.
StatusOr<std::vector<Destination>> Candidates(const CompileOptions& options) {
  if (!options.target.empty()) KILN_RETURN_IF_ERROR(FindTarget(options.target).status());
  std::vector<Destination> candidates;
  std::vector<std::string> formats;
  for (const Destination& destination : AllDestinations()) {
    if (!options.target.empty() && destination.target->name != options.target) continue;
    formats.emplace_back(destination.format->name);
    if (options.format.empty() || destination.format->name == options.format) candidates.push_back(destination);
  }
  if (candidates.empty())
    return BadUsage("cannot write format %s; the choices are %s", Quoted(options.format), Join(formats, ", "));
  return candidates;
}

Status CheckNormalization(const CompileOptions& options) {
  if (!options.normalize.empty() && !(options.mean.empty() && options.deviation.empty())) {
    return BadUsage("give either --normalize, or --mean and --std");
  }
  if (std::ranges::count(options.deviation, 0.0F) > 0) return BadUsage("--std cannot be zero");
  return ChooseNormalization(options).status();
}

Status CheckQuantization(const CompileOptions& options, bool calibrated, const Target& target) {
  const QuantizationOptions& asked = options.quantization;
  if (calibrated && !target.quantization) {
    return Unsupported("target %s runs float networks only; leave out --calibration", target.name);
  }
  if (asked.weight_bits != 8 &&
      !(asked.weight_bits == 16 && target.quantization && target.quantization->has_16_bit_weights)) {
    return BadUsage("target %s has no %d-bit weights; leave out --weights-bits", target.name, asked.weight_bits);
  }
  if (!calibrated && (asked.max_error || asked.ranges != RangeMethod::kAuto)) {
    return BadUsage("--%s needs samples to measure on; give --calibration", asked.max_error ? "max-error" : "ranges");
  }
  return OkStatus();
}

}  // namespace

std::vector<OptionInfo> AllOptions() {
  std::vector<OptionInfo> all;
  for (const Option& option : kOptions) all.push_back(option.info);
  for (const Target* target : Targets()) {
    for (const OptionInfo& info : target->options) {
      if (std::ranges::count(all, info.key, &OptionInfo::key) == 0) all.push_back(info);
    }
  }
  return all;
}

Status CompileOptions::Set(std::string_view key, std::string_view value) {
  return Guarded([&]() -> Status {
    const std::vector<OptionInfo> all = AllOptions();
    const auto info = std::ranges::find(all, key, &OptionInfo::key);
    if (info == all.end()) return BadUsage("there is no option %s", Quoted(key));

    CompileOptions changed = *this;
    const size_t index = info - all.begin();
    const std::string text(value);
    if (!(index < std::size(kOptions) ? kOptions[index].set(changed, text) : SetTargetOption(changed, *info, text))) {
      return BadUsage("--%s takes %s, not %s", key, info->value_name.empty() ? "true or false" : info->value_name,
                      Quoted(value));
    }
    *this = std::move(changed);
    return OkStatus();
  });
}

Status CompileOptions::SetFromOutputName(std::string_view path) {
  return Guarded([&]() -> Status {
    const std::string name = absl::AsciiStrToLower(std::string(path));
    const auto matches = [&](const Destination& destination) { return name.ends_with(destination.format->suffix); };
    KILN_ASSIGN_OR_RETURN(const std::vector<Destination> candidates, Candidates(*this));
    if (const auto chosen = std::ranges::find_if(candidates, matches); chosen != candidates.end()) {
      target = chosen->target->name;
      format = chosen->format->name;
      return OkStatus();
    }
    // An explicit choice may go to a file of any name, unless that name promises another format.
    if (!(target.empty() && format.empty()) && std::ranges::none_of(AllDestinations(), matches)) return OkStatus();
    std::vector<std::string> suffixes;
    for (const Destination& candidate : candidates) {
      suffixes.push_back(StrFormat("%s (%s)", candidate.format->suffix, candidate.target->name));
    }
    return BadUsage("the name of the output, %s, must end in %s", Quoted(path), Join(suffixes, " or "));
  });
}

StatusOr<Destination> ChooseDestination(const CompileOptions& options, const CompileHooks& hooks) {
  KILN_RETURN_IF_ERROR(CheckNormalization(options));
  KILN_ASSIGN_OR_RETURN(const std::vector<Destination> candidates, Candidates(options));
  const Target& target = *candidates.front().target;
  for (const auto& [key, value] : options.target_options) {
    if (!Declares(target, key)) return BadUsage("--%s is not an option of target %s", Printable(key), target.name);
  }
  KILN_RETURN_IF_ERROR(CheckQuantization(options, HasCalibration(options, hooks), target));
  return candidates.front();
}

}  // namespace kiln

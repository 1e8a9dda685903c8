// Which target and format the options mean, and whether they make sense together.
#include <algorithm>

#include <absl/strings/match.h>

#include "driver/internal.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

std::vector<Destination> AllDestinations() {
  std::vector<Destination> destinations;
  for (const Target* target : Targets()) {
    for (const Format& format : target->formats) destinations.push_back({target, &format});
  }
  std::ranges::stable_partition(destinations,
                                [](const Destination& destination) { return destination.target->is_default; });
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
  for (const auto& [name, given] : options.input_normalizations) {
    KILN_RETURN_IF_ERROR(WithContext(ChooseNormalization(given, false).status(), "input " + Quoted(name)));
  }
  return ChooseNormalization({options.mean, options.deviation, options.normalize}, false).status();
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
  if (asked.max_error && !asked.check) return BadUsage("give --max-error or --skip-method check, not both");
  if (!calibrated && (asked.max_error || asked.ranges != RangeMethod::kAuto)) {
    return BadUsage("--%s needs samples to measure on; give --calibration", asked.max_error ? "max-error" : "ranges");
  }
  return OkStatus();
}

StatusOr<Destination> ChooseByName(const CompileOptions& options, const std::vector<Destination>& candidates) {
  const std::string& name = options.output_name;
  const auto ends_in = [&](std::string_view suffix) { return absl::EndsWithIgnoreCase(name, std::string(suffix)); };
  const auto matches = [&](const Destination& destination) { return ends_in(destination.format->suffix); };
  if (name.empty()) return candidates.front();
  if (options.stop_after != Stage::kGenerated) {
    if (ends_in(".json")) return candidates.front();
    return BadUsage("--stop-after writes a stage file, so the name of the output, %s, must end in .json", Quoted(name));
  }
  if (ends_in(".json")) return BadUsage("%s names a stage file; say which stage with --stop-after", Quoted(name));
  if (const auto chosen = std::ranges::find_if(candidates, matches); chosen != candidates.end()) return *chosen;

  // An explicit choice may go to a file of any name, unless that name promises another format.
  const bool is_explicit = !(options.target.empty() && options.format.empty());
  if (is_explicit && std::ranges::none_of(AllDestinations(), matches)) return candidates.front();
  std::vector<std::string> suffixes;
  for (const Destination& candidate : candidates) {
    std::string suffix = Formatted("%s (%s)", candidate.format->suffix, candidate.target->name);
    if (std::ranges::count(suffixes, suffix) == 0) suffixes.push_back(std::move(suffix));
  }
  return BadUsage("the name of the output, %s, must end in %s", Quoted(name), Join(suffixes, " or "));
}

}  // namespace

StatusOr<Destination> ChooseDestination(const CompileOptions& options, bool calibrated) {
  KILN_RETURN_IF_ERROR(CheckNormalization(options));
  KILN_ASSIGN_OR_RETURN(const std::vector<Destination> candidates, Candidates(options));
  KILN_ASSIGN_OR_RETURN(const Destination destination, ChooseByName(options, candidates));
  const Target& target = *destination.target;
  for (const auto& [key, value] : options.target_options) {
    const auto option = std::ranges::find(target.options, key, &OptionInfo::key);
    if (option == target.options.end())
      return BadUsage("--%s is not an option of target %s; leave it out, or choose another --target", Printable(key),
                      target.name);
    if (option->check) KILN_RETURN_IF_ERROR(option->check(value));
  }
  KILN_RETURN_IF_ERROR(CheckQuantization(options, calibrated, target));
  return destination;
}

}  // namespace kiln

// kiln compile, config and info.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "console.h"
#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/system.h"
#include "kiln/base/text.h"
#include "kiln/data/npy.h"
#include "kiln/driver/report.h"
#include "sizes.h"

namespace kiln::cli {
namespace {

// Notes and warnings go to stderr, and with `show_progress` each stage and the calibration's progress too.
CompileHooks StderrHooks(bool show_progress) {
  CompileHooks hooks{.on_diagnostic = PrintDiagnostic};
  if (!show_progress) return hooks;

  hooks.on_stage = [start = std::chrono::steady_clock::now()](Stage stage) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    absl::FPrintF(stderr, "[%5.2f s] %s\n", elapsed.count(), Name(stage));
  };
  // A terminal gets one line that counts up, and a log one line for each quarter.
  hooks.on_calibration = [terminal = os::IsTerminal(stderr)](size_t done, size_t total) {
    if (!terminal && 4 * done / total == 4 * (done - 1) / total) return;
    absl::FPrintF(stderr, "          calibrating %d/%d%c", done, total, terminal && done < total ? '\r' : '\n');
  };
  return hooks;
}

void PrintWorstLayer(const QuantizationReport& report) {
  const auto worst = std::ranges::min_element(report.layers, {}, &QuantizationReport::Layer::snr_db);
  if (worst == report.layers.end()) return;
  absl::PrintF("ranges are %s, and the worst layer is %s, with a signal to noise of %.1f dB\n", Name(report.ranges),
               Quoted(worst->name), worst->snr_db);
}

bool IsHtml(const std::string& name) {
  return absl::EndsWithIgnoreCase(name, ".html") || absl::EndsWithIgnoreCase(name, ".htm");
}

// No file that is written may be another of them.
Status CheckDestinations(const Arguments& arguments, std::vector<std::string> written) {
  namespace fs = std::filesystem;
  const auto same = [](const fs::path& a, const fs::path& b) {
    std::error_code missing;
    return fs::equivalent(a, b, missing) || fs::weakly_canonical(fs::absolute(a, missing), missing) ==
                                                fs::weakly_canonical(fs::absolute(b, missing), missing);
  };
  written.insert(written.end(), arguments.reports.begin(), arguments.reports.end());
  for (size_t i = 0; i < written.size(); ++i) {
    KILN_RETURN_IF_ERROR(CheckNotAnInput(written[i], {&arguments.file, 1}));  // Before the time is spent.
    for (size_t j = 0; j < i; ++j) {
      if (same(NativePath(written[i]), NativePath(written[j])))
        return BadUsage("two files would be written to %s; choose another name", Quoted(written[i]));
    }
  }
  for (const std::string& report : arguments.reports) {
    if (IsHtml(report) || absl::EndsWithIgnoreCase(report, ".json")) continue;
    return BadUsage("the name of the report, %s, must end in .html or .json", Quoted(report));
  }
  return OkStatus();
}

Status WriteWithReports(const Artifact& artifact, const Arguments& arguments) {
  const std::vector<double> step_us = arguments.reports.empty() ? std::vector<double>() : TimeSteps(artifact);
  const auto name = [](const std::string& path) { return Utf8(NativePath(path).filename()); };
  const std::string title = Formatted("%s \u2192 %s", name(arguments.file), name(arguments.output));
  std::deque<std::string> texts;
  std::vector<std::pair<std::string, ByteView>> reports;
  for (const std::string& path : arguments.reports) {
    texts.push_back(IsHtml(path) ? ReportHtml(artifact, step_us, title) : ReportJson(artifact, step_us));
    reports.emplace_back(path, AsBytes(texts.back()));
  }
  return WriteArtifact(artifact, arguments.output, reports);
}

// The array that `kiln run` is about to give as an input.
std::optional<Tensor> GivenArray(const Arguments& arguments, size_t index) {
  if (index >= arguments.inputs.size()) return std::nullopt;
  const StatusOr<Tensor> array = ReadNpy(arguments.inputs[index]);
  return array.ok() ? std::optional(*array) : std::nullopt;
}

bool OnlyChoosesSizes(const Arguments& arguments, const NetInfo& info) {
  const CompileOptions& options = arguments.options;
  return options.explicit_keys.size() == 1 && !options.dimensions.empty() && !info.dimensions.empty();
}

StatusOr<Program> CompileToRun(const Arguments& arguments, std::vector<std::string>* sources) {
  CompileHooks hooks = StderrHooks(false);
  if (!arguments.inputs.empty()) hooks.known_input = [&](size_t index) { return GivenArray(arguments, index); };
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileFile(arguments.file, arguments.options, hooks));
  if (sources != nullptr) *sources = artifact.sources;
  KILN_ASSIGN_OR_RETURN(const Program program, Program::Load(artifact.bytes, arguments.load));
  return WithSizesOfRun(program, arguments);
}

}  // namespace

StatusOr<Program> OpenProgram(const Arguments& arguments, std::vector<std::string>* sources) {
  if (sources != nullptr) *sources = {arguments.file};
  KILN_ASSIGN_OR_RETURN(const MappedFile file, MapFile(arguments.file));
  if (Program::Recognizes(file.bytes)) {
    LoadOptions in_place = arguments.load;
    in_place.owner = file.owner;
    KILN_ASSIGN_OR_RETURN(Program program, WithContext(Program::Load(file.bytes, in_place), Printable(arguments.file)));
    if (arguments.has_options && program.info().stage != Name(Stage::kGenerated))
      return CompileToRun(arguments, sources);
    if (arguments.has_options && !OnlyChoosesSizes(arguments, program.info()))
      return BadUsage("%s is compiled already, so options for compiling cannot apply", Printable(arguments.file));
    for (const std::string& warning : program.info().warnings)
      absl::FPrintF(stderr, "warning: %s\n", Printable(warning));
    if (arguments.has_options) KILN_RETURN_IF_ERROR(CheckSizesVary(arguments, program.info()));
    return WithSizesOfRun(program, arguments);
  }
  return CompileToRun(arguments, sources);
}

void AdoptPreprocessing(const NetInfo& other, CompileOptions& options) {
  const bool normalizes = !options.normalize.empty() || !options.mean.empty() || !options.deviation.empty() ||
                          !options.input_normalizations.empty() || options.bgr;
  for (const TensorInfo& input : other.inputs) {
    if (options.fit == Fit{}) options.fit = input.fit;
    const auto& [mean, deviation, bgr] = input.normalization;
    if (normalizes || input.normalization == Normalization{}) continue;
    options.bgr |= bgr;
    // Another export of the network may call its only picture something else.
    const auto maps = other.inputs.size() - std::ranges::count(other.inputs, Layout::kNone, &TensorInfo::layout);
    if (maps == 1 && (input.channels() == 1 || input.channels() == 3)) {
      std::tie(options.mean, options.deviation) = std::tie(mean, deviation);
    } else {
      options.input_normalizations[input.name] = {mean, deviation};
    }
  }
}

Status CompileCommand(const Arguments& arguments) {
  CompileOptions options = arguments.options;
  options.output_name = arguments.output;
  KILN_RETURN_IF_ERROR(CheckDestinations(arguments, {arguments.output}));
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileFile(arguments.file, options, StderrHooks(true)));
  std::vector<std::string> written = {arguments.output};
  for (const Companion& companion : artifact.companions) written.push_back(CompanionPath(arguments.output, companion));
  KILN_RETURN_IF_ERROR(CheckDestinations(arguments, written));
  KILN_RETURN_IF_ERROR(WriteWithReports(artifact, arguments));
  PrintNetInfo(artifact.info);
  if (artifact.quantization) PrintWorstLayer(*artifact.quantization);
  absl::PrintF("\nwrote %s (%s)\n", Printable(arguments.output), FormatBytes(std::ssize(artifact.bytes)));
  for (const Companion& companion : artifact.companions) {
    absl::PrintF("wrote %s (%s)\n", Printable(CompanionPath(arguments.output, companion)),
                 FormatBytes(std::ssize(companion.bytes)));
  }
  for (const std::string& report : arguments.reports) absl::PrintF("wrote %s\n", Printable(report));
  return OkStatus();
}

// A stage file has its options in that form, but for text with line ends, such as class names.
Status ConfigCommand(const Arguments& arguments) {
  CompileOptions options = arguments.options;
  options.stop_after = Stage::kParsed;
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileFile(arguments.file, options));
  nlohmann::ordered_json config = nlohmann::ordered_json::parse(artifact.bytes).at("options");
  for (auto& value : config) {
    std::string text;
    if (!value.is_object() || !absl::Base64Unescape(value.at("base64").get<std::string>(), &text)) continue;
    const bool is_list = text.ends_with('\n') && text.find(',') == std::string::npos;
    value = is_list ? nlohmann::ordered_json(std::vector<std::string>(absl::StrSplit(text, '\n', absl::SkipEmpty())))
                    : nlohmann::ordered_json(text);
  }
  absl::PrintF("%s\n", config.dump(2, ' ', true, nlohmann::json::error_handler_t::replace));
  return OkStatus();
}

Status InfoCommand(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(const Program program, OpenProgram(arguments));
  if (arguments.json) {
    absl::PrintF("%s\n", ToJson(program.info()));
  } else {
    PrintNetInfo(program.info());
  }
  return OkStatus();
}

}  // namespace kiln::cli

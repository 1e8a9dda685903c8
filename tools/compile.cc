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
#include "kiln/driver/report.h"
#include "open.h"
#include "summary.h"

namespace kiln::cli {
namespace {

CompileHooks WithProgressOnStderr() {
  CompileHooks hooks{.on_diagnostic = PrintDiagnostic};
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
  absl::PrintF("ranges are %s, and the worst layer is %s, with an SNR of %.1f dB\n", Name(report.ranges),
               Quoted(worst->name), worst->snr_db);
}

bool IsHtml(const std::string& name) {
  return absl::EndsWithIgnoreCase(name, ".html") || absl::EndsWithIgnoreCase(name, ".htm");
}

// No two outputs may be the same file, and none may be the model.
Status CheckDestinations(const Arguments& arguments, std::vector<std::string> written) {
  namespace fs = std::filesystem;
  const auto same = [](const fs::path& a, const fs::path& b) {
    std::error_code missing;
    return fs::equivalent(a, b, missing) || fs::weakly_canonical(fs::absolute(a, missing), missing) ==
                                                fs::weakly_canonical(fs::absolute(b, missing), missing);
  };
  written.insert(written.end(), arguments.reports.begin(), arguments.reports.end());
  for (size_t i = 0; i < written.size(); ++i) {
    KILN_RETURN_IF_ERROR(CheckNotAnInput(written[i], {&arguments.file, 1}));  // Fails before the compile.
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

}  // namespace

Status CompileCommand(const Arguments& arguments) {
  CompileOptions options = arguments.options;
  options.output_name = arguments.output;
  KILN_RETURN_IF_ERROR(CheckDestinations(arguments, {arguments.output}));
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileFile(arguments.file, options, WithProgressOnStderr()));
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

// A stage file's options are a config file already, except that text with line ends, such as class names, is in Base64.
Status ConfigCommand(const Arguments& arguments) {
  CompileOptions options = arguments.options;
  options.stop_after = Stage::kParsed;
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileFile(arguments.file, options));
  nlohmann::ordered_json config = nlohmann::ordered_json::parse(artifact.bytes).at("options");
  for (auto& value : config) {
    std::string text;
    if (!value.is_object() || !absl::Base64Unescape(value.at("base64").get<std::string>(), &text)) continue;
    const bool is_list = text.ends_with('\n');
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

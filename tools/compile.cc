// kiln compile and info.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include <absl/strings/match.h>
#include <unistd.h>

#include "commands.h"
#include "console.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/data/npy.h"
#include "kiln/driver/report.h"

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
  hooks.on_calibration = [terminal = isatty(STDERR_FILENO) != 0](size_t done, size_t total) {
    if (!terminal && 4 * done / total == 4 * (done - 1) / total) return;
    absl::FPrintF(stderr, "          calibrating %d/%d%c", done, total, terminal && done < total ? '\r' : '\n');
  };
  return hooks;
}

void PrintQuantization(const QuantizationReport& report, const NetInfo& info) {
  absl::PrintF("\nquantised with %s ranges. Against the float network, on %d calibration samples%s:\n",
               Name(report.ranges), report.samples, IsSimulated(info) ? " (simulated)" : "");
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, cosine, error] : report.outputs) {
    rows.push_back({"output", Printable(name), StrFormat("cosine %.4f, error %.4f", cosine, error)});
  }
  if (const auto worst = std::ranges::min_element(report.layers, {}, &QuantizationReport::Layer::snr_db);
      worst != report.layers.end()) {
    rows.push_back({"worst layer", Printable(worst->name), StrFormat("signal to noise %.1f dB", worst->snr_db)});
  }
  for (const std::string& name : report.float_layers) rows.push_back({"in float", Printable(name)});
  PrintTable(rows);
  if (report.float_layers.empty()) return;
  int64_t macs = 0;
  for (const StepInfo& step : info.steps) macs += step.macs;
  absl::PrintF("the float layers have %d of the %d multiply-accumulates\n", FloatMacs(report, info), macs);
}

Status CheckDestinations(const Arguments& arguments) {
  for (const std::string& path : {arguments.output, arguments.report}) {
    if (std::error_code missing; std::filesystem::equivalent(arguments.file, path, missing)) {
      return BadUsage("the output would replace the model, %s; choose another name", Quoted(arguments.file));
    }
  }
  if (!arguments.report.empty() && !absl::EndsWithIgnoreCase(arguments.report, ".json")) {
    return BadUsage("the name of the report, %s, must end in .json", Quoted(arguments.report));
  }
  return OkStatus();
}

// The array that `kiln run` is about to give as an input.
std::optional<Tensor> GivenArray(const Arguments& arguments, size_t index) {
  if (index >= arguments.inputs.size()) return std::nullopt;
  const StatusOr<Tensor> array = ReadNpy(arguments.inputs[index]);
  return array.ok() ? std::optional(*array) : std::nullopt;
}

}  // namespace

StatusOr<Program> OpenProgram(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(arguments.file));
  if (Program::Recognizes(file)) {
    if (arguments.has_options)
      return BadUsage("%s is compiled already, so options for compiling cannot apply", Printable(arguments.file));
    KILN_ASSIGN_OR_RETURN(Program program, WithContext(Program::Load(file), Printable(arguments.file)));
    for (const std::string& note : program.info().notes) {
      if (note.starts_with("warning:")) absl::FPrintF(stderr, "%s\n", Printable(note));
    }
    return program;
  }
  CompileHooks hooks = StderrHooks(false);
  if (!arguments.inputs.empty()) hooks.known_input = [&](size_t index) { return GivenArray(arguments, index); };
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileFile(arguments.file, arguments.options, hooks));
  return Program::Load(artifact.bytes);
}

Status CompileCommand(const Arguments& arguments) {
  CompileOptions options = arguments.options;
  options.output_name = arguments.output;
  KILN_RETURN_IF_ERROR(CheckDestinations(arguments));
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileFile(arguments.file, options, StderrHooks(true)));
  std::string report;
  std::vector<std::pair<std::string, ByteView>> further;
  if (!arguments.report.empty()) further.emplace_back(arguments.report, AsBytes(report = ReportJson(artifact)));
  KILN_RETURN_IF_ERROR(WriteArtifact(artifact, arguments.output, further));
  PrintNetInfo(artifact.info);
  if (artifact.quantization) PrintQuantization(*artifact.quantization, artifact.info);
  absl::PrintF("\nwrote %s (%s)\n", Printable(arguments.output), FormatBytes(std::ssize(artifact.bytes)));
  for (const Companion& companion : artifact.companions) {
    absl::PrintF("wrote %s (%s)\n", Printable(CompanionPath(arguments.output, companion)),
                 FormatBytes(std::ssize(companion.bytes)));
  }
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

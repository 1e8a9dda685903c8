// kiln compile, info and targets.
#include <algorithm>
#include <filesystem>

#include "commands.h"
#include "console.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"

namespace kiln::cli {
namespace {

// A target's own ops, whose names have its prefix, are not ones that a model can contain.
void PrintOps(const Target& target, const Device& device) {
  std::vector<std::vector<std::string>> rows;
  for (const RegisteredConverter& converter : Registry<RegisteredConverter>()) {
    if (converter.device.target != target.name || converter.device.name != device.name) continue;
    if (converter.op.find('.') != std::string_view::npos) continue;
    std::string label = StrFormat("    %s", converter.op);
    if (converter.limits.empty()) rows.push_back({label, ""});
    for (const RegisteredConverter::Limit& limit : converter.limits)
      rows.push_back({label, std::string(limit.sentence)});
  }
  std::ranges::stable_sort(rows, {}, [](const std::vector<std::string>& row) { return row[0]; });
  for (size_t i = rows.size(); i-- > 1;) {
    if (rows[i][0] == rows[i - 1][0]) rows[i][0].clear();
  }
  PrintTable(rows);
}

}  // namespace

StatusOr<Program> OpenProgram(const Arguments& arguments) {
  const auto open = [&](ByteView file) -> StatusOr<Program> {
    if (Program::Recognizes(file)) {
      if (arguments.has_options)
        return BadUsage("it is compiled already, so options for compiling cannot apply; leave them out");
      return Program::Load(file);
    }
    KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileModel(file, arguments.options, ConsoleHooks(false)));
    return Program::Load(artifact.bytes);
  };
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(arguments.file));
  return WithContext(open(file), Printable(arguments.file));
}

Status CompileCommand(const Arguments& arguments) {
  CompileOptions options = arguments.options;
  KILN_RETURN_IF_ERROR(options.SetFromOutputName(arguments.output));
  if (std::error_code missing; std::filesystem::equivalent(arguments.file, arguments.output, missing)) {
    return BadUsage("the output would replace the model, %s; choose another name", Quoted(arguments.file));
  }
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileFile(arguments.file, options, ConsoleHooks(true)));
  KILN_RETURN_IF_ERROR(WriteFile(arguments.output, artifact.bytes));
  PrintNetInfo(artifact.info);
  absl::PrintF("\nwrote %s (%s)\n", Printable(arguments.output), FormatBytes(std::ssize(artifact.bytes)));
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

Status TargetsCommand(const Arguments&) {
  for (const Target* target : Targets()) {
    absl::PrintF("%s: %s\n", target->name, target->summary);
    for (const Format& format : target->formats) absl::PrintF("  format %s (%s)\n", format.name, format.suffix);
    for (const Device& device : target->devices) {
      absl::PrintF("  device %s runs these ops, within these limits:\n", device.name);
      PrintOps(*target, device);
    }
    if (!target->fallback.empty()) absl::PrintF("  the rest runs as on target %s\n", target->fallback);
    absl::PrintF("\n");
  }
  return OkStatus();
}

}  // namespace kiln::cli

// kiln targets, operators, options and schema: what the registries hold.
#include <algorithm>

#include <absl/strings/str_replace.h>

#include "commands.h"
#include "console.h"
#include "kiln/base/text.h"
#include "kiln/import/import.h"

namespace kiln::cli {
namespace {

void PrintMarkdownTable(const std::string& title, const std::vector<std::pair<std::string, std::string>>& rows) {
  absl::PrintF("\n## %s\n\n%d in all.\n\n| Operator | Limits |\n|---|---|\n", title, rows.size());
  for (const auto& [name, limits] : rows) absl::PrintF("| %s | %s%s|\n", name, limits, limits.empty() ? "" : " ");
}

void PrintSourceOperators(const std::string& format, const std::vector<SourceOperator>& operators) {
  std::vector<std::pair<std::string, std::string>> rows(operators.size());
  std::ranges::transform(operators, rows.begin(),
                         [](const SourceOperator& op) { return std::pair(op.name, std::string(op.limits)); });
  PrintMarkdownTable(format, rows);
}

}  // namespace

Status TargetsCommand(const Arguments&) {
  for (const Target* target : Targets()) {
    absl::PrintF("%s: %s\n", target->name, target->summary);
    for (const Format& format : target->formats) absl::PrintF("  format %s (%s)\n", format.name, format.suffix);
    for (const Device& device : target->devices) {
      absl::PrintF("  device %s runs these ops, within these limits:\n", device.name);
      std::vector<std::vector<std::string>> rows;
      for (const auto& [op, limits] : LimitsOf(*target, device)) {
        rows.push_back({"    " + std::string(op), limits.empty() ? "" : limits[0]});
        for (size_t i = 1; i < limits.size(); ++i) rows.push_back({"", limits[i]});
      }
      PrintTable(rows);
    }
    if (!target->fallback.empty()) absl::PrintF("  the rest runs as on target %s\n", target->fallback);
    absl::PrintF("\n");
  }
  return OkStatus();
}

Status OperatorsCommand(const Arguments&) {
  absl::PrintF(
      "# Operators\n\n"
      "`kiln operators` prints this page. The first three tables list what can be imported. Importers break those "
      "operators into\n"
      "Kiln's own, and the tables after them list which of these each device runs.\n");
  PrintSourceOperators("ONNX", OnnxOperators());
  PrintSourceOperators("TFLite", TfliteOperators());
  PrintSourceOperators("Caffe", CaffeOperators());
  for (const Target* target : Targets()) {
    for (const Device& device : target->devices) {
      std::vector<std::pair<std::string, std::string>> rows;
      for (const auto& [op, limits] : LimitsOf(*target, device)) rows.emplace_back(op, Join(limits, "; "));
      PrintMarkdownTable(Formatted("Target %s, device %s", target->name, device.name), rows);
    }
  }
  return OkStatus();
}

Status OptionsCommand(const Arguments&) {
  absl::PrintF(
      "# Options\n\n"
      "`kiln options` prints this page. A [config file](command.md#config-files) and the C ABI take the same keys, "
      "without the\ndashes. The last column is the first stage that depends on the option: a "
      "[stage file](inspecting.md#stage-files) from before\nthat one can still be given another value.\n\n"
      "| Option | Meaning | Stage |\n|---|---|---|\n");
  const auto cell = [](std::string_view text) { return absl::StrReplaceAll(std::string(text), {{"|", "\\|"}}); };
  for (const OptionInfo& info : AllOptions()) {
    absl::PrintF("| `%s%s%s%s` | %s | %s |\n", info.key == "output-name" ? "" : "--", info.key,
                 info.value_name.empty() ? "" : " ", cell(info.value_name), cell(info.help), Name(info.stage));
  }
  return OkStatus();
}

Status SchemaCommand(const Arguments&) {
  absl::PrintF("%s", ConfigSchema());
  return OkStatus();
}

}  // namespace kiln::cli

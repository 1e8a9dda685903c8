#include "console.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>

#include <unistd.h>

#include "kiln/base/text.h"

namespace kiln::cli {
namespace {

using Row = std::vector<std::string>;

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }
size_t Width(const std::string& text) { return std::ranges::count_if(text, StartsCharacter); }

// Converters join the names of everything that they fused with semicolons, and the end of a path tells the most.
std::string ShortName(const std::string& name) {
  constexpr size_t kLongest = 44;
  std::string text = Printable(name.substr(0, name.find(';')));
  if (text.size() <= kLongest) return text;
  return "..." + std::string(std::find_if(text.end() - kLongest + 3, text.end(), StartsCharacter), text.end());
}

std::string ListShapes(const std::vector<Shape>& shapes) {
  std::vector<std::string> texts(shapes.size());
  std::ranges::transform(shapes, texts.begin(), [](const Shape& shape) { return ToString(shape); });
  return Join(texts, ", ");
}

void PrintSteps(const std::vector<StepInfo>& steps) {
  std::vector<Row> rows = {{"step", "device", "op", "in", "out", "MACs", "name"}};
  std::vector<std::string> notes;  // In order of first appearance.
  std::map<std::string, std::vector<std::string>> steps_by_note;
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepInfo& step = steps[i];
    rows.push_back({std::to_string(i), Printable(step.device), Printable(step.op), ListShapes(step.input_shapes),
                    ListShapes(step.output_shapes), step.macs > 0 ? std::to_string(step.macs) : "",
                    ShortName(step.name)});
    for (const std::string& note : step.notes) {
      if (!steps_by_note.contains(note)) notes.push_back(note);
      steps_by_note[note].push_back(std::to_string(i));
    }
  }
  PrintTable(rows);
  if (!steps_by_note.empty()) absl::PrintF("\n");
  for (const std::string& note : notes) {
    const std::vector<std::string>& numbers = steps_by_note[note];
    absl::PrintF("step%s %s: %s\n", numbers.size() > 1 ? "s" : "", Join(numbers, ", "), Printable(note));
  }
}

}  // namespace

CompileHooks ConsoleHooks(bool show_progress) {
  CompileHooks hooks;
  hooks.on_note = [](const std::string& message) { absl::FPrintF(stderr, "note: %s\n", message); };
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

void PrintTable(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i];
      if (i + 1 < row.size()) line.append(widths[i] - Width(row[i]) + 2, ' ');
    }
    absl::PrintF("%s\n", line.erase(line.find_last_not_of(' ') + 1));
  }
}

void PrintNetInfo(const NetInfo& info) {
  PrintSteps(info.steps);
  std::vector<Row> rows = {
      {""}, {"target", Printable(info.target), StrFormat("%s, %d-bit weights", Printable(info.format), info.bits)}};
  for (const auto& [role, tensors] : {std::pair{"input", &info.inputs}, std::pair{"output", &info.outputs}}) {
    for (const TensorInfo& tensor : *tensors) {
      rows.push_back({role, Printable(tensor.name), StrFormat("%s %s", ToString(tensor.type), Name(tensor.layout))});
    }
  }
  for (const MemoryUse& memory : info.memory) {
    const std::string bound =
        memory.lower_bound ? StrFormat(" (lower bound %s)", FormatBytes(*memory.lower_bound)) : "";
    rows.push_back({"memory", Printable(memory.space), FormatBytes(memory.bytes) + bound});
  }
  PrintTable(rows);
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return StrFormat("%d B", bytes);
  const double kib = static_cast<double>(bytes) / 1024;
  return kib < 1024 ? StrFormat("%.1f KiB", kib) : StrFormat("%.1f MiB", kib / 1024);
}

}  // namespace kiln::cli

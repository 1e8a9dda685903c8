#include "console.h"

#include <algorithm>

#include "kiln/base/text.h"

namespace kiln::cli {
namespace {

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }
size_t Width(const std::string& text) { return std::ranges::count_if(text, StartsCharacter); }

}  // namespace

// TFLite's converter joins the names of fused ops with semicolons. Of the first, the end of its path says the most.
std::string ShortName(const std::string& name) {
  constexpr size_t kLongest = 44;
  std::string text = Printable(name.substr(0, name.find(';')));
  if (text.size() <= kLongest) return text;
  return "..." + std::string(std::find_if(text.end() - kLongest + 3, text.end(), StartsCharacter), text.end());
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

void NoteSkipped(size_t count) {
  if (count > 0) absl::FPrintF(stderr, "note: skipped %d files that are not samples\n", count);
}

void PrintDiagnostic(const Diagnostic& diagnostic) {
  absl::FPrintF(stderr, "%s: %s\n", Name(diagnostic.severity), diagnostic.message);
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return Formatted("%d B", bytes);
  const double kib = static_cast<double>(bytes) / 1024;
  return kib < 1024 ? Formatted("%.1f KiB", kib) : Formatted("%.1f MiB", kib / 1024);
}

}  // namespace kiln::cli

#include "kiln/base/diagnostic.h"

#include <absl/strings/cord.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

namespace kiln {
namespace {

// The payload has a line for each blamed node: its name, a tab and the message, both with C escapes.
constexpr char kBlamed[] = "kiln/blamed";
constexpr char kBytesNeeded[] = "kiln/bytes-needed";

std::string Escape(std::string_view text) { return absl::CEscape({text.data(), text.size()}); }

std::string Unescape(absl::string_view escaped) {
  std::string text;
  return absl::CUnescape(escaped, &text) ? text : std::string(escaped);
}

}  // namespace

std::string_view Name(Diagnostic::Severity severity) {
  constexpr std::string_view kNames[] = {"note", "warning", "error"};
  return kNames[static_cast<size_t>(severity)];
}

Status Blame(Status error, std::string_view node, std::string_view message) {
  absl::Cord lines = error.GetPayload(kBlamed).value_or(absl::Cord());
  // Not the overload for a temporary, which Clang 18 and later mangle otherwise than the GCC that built Abseil.
  const std::string line = Formatted("%s\t%s\n", Escape(node), Escape(message));
  lines.Append(line);
  error.SetPayload(kBlamed, std::move(lines));
  return error;
}

std::vector<Diagnostic> Diagnostics(const Status& status) {
  if (status.ok()) return {};
  std::vector<Diagnostic> diagnostics;
  const std::string lines(status.GetPayload(kBlamed).value_or(absl::Cord()));
  for (const absl::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    const size_t tab = line.find('\t');
    diagnostics.push_back(
        {Diagnostic::Severity::kError, Unescape(line.substr(tab + 1)), Unescape(line.substr(0, tab))});
  }
  if (diagnostics.empty()) diagnostics.push_back({Diagnostic::Severity::kError, Message(status)});
  return diagnostics;
}

Status WithBytesNeeded(Status error, int64_t bytes) {
  const std::string text = std::to_string(bytes);
  error.SetPayload(kBytesNeeded, absl::Cord(text));
  return error;
}

int64_t BytesNeeded(const Status& error) {
  int64_t bytes = 0;
  return absl::SimpleAtoi(std::string(error.GetPayload(kBytesNeeded).value_or(absl::Cord())), &bytes) ? bytes
                                                                                                      : INT64_MAX;
}

}  // namespace kiln

#include "base/text_file.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <utf8.h>

#include "kiln/base/file.h"
#include "kiln/base/text.h"

namespace kiln {

std::optional<std::string> FromUtf16(ByteView bytes) {
  if (!AsText(bytes).starts_with("\xFF\xFE") && !AsText(bytes).starts_with("\xFE\xFF")) return std::nullopt;
  std::u16string units;
  const size_t high = bytes[0] == 0xFE ? 0 : 1;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2)
    units += static_cast<char16_t>(bytes[i + high] << 8 | bytes[i + 1 - high]);
  std::string text;
  try {
    utf8::utf16to8(units.begin(), units.end(), std::back_inserter(text));
  } catch (const utf8::exception&) {
    text += '\0';
  }
  return text;
}

StatusOr<std::string> ReadText(const std::string& path) {
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(path));
  std::string text = FromUtf16(file).value_or(std::string(AsText(file)));
  // A zero is valid UTF-8, but in a text file it means UTF-16 without its mark.
  const auto bad = std::find(text.begin(), utf8::find_invalid(text.begin(), text.end()), '\0');
  if (bad != text.end()) {
    const auto line = 1 + std::max(std::count(text.begin(), bad, '\n'), std::count(text.begin(), bad, '\r'));
    return Invalid("%s: line %d is not UTF-8; save the file as UTF-8", Printable(path), line);
  }
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

StatusOr<std::vector<std::string>> ReadLines(const std::string& path) {
  KILN_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  std::vector<std::string> lines;
  for (const absl::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    lines.emplace_back(absl::StripAsciiWhitespace(line));
  }
  return lines;
}

}  // namespace kiln

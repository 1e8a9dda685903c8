#include "data/text_file.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "kiln/base/file.h"

namespace kiln {
namespace {

void AppendUtf8(std::string& text, uint32_t code) {
  constexpr uint32_t kLead[] = {0, 0xC0, 0xE0, 0xF0};
  int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLead[trailing] | code >> 6 * trailing);
  while (trailing-- > 0) text += static_cast<char>(0x80 | (code >> 6 * trailing & 0x3F));
}

std::string FromUtf16(ByteView bytes, bool big_endian) {
  const auto unit = [&](size_t i) -> uint32_t {
    return bytes[i + (big_endian ? 1 : 0)] | bytes[i + (big_endian ? 0 : 1)] << 8;
  };
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    uint32_t code = unit(i);
    if (code >> 10 == 0x36 && i + 3 < bytes.size()) code = 0x10000 + ((code & 0x3FF) << 10 | (unit(i += 2) & 0x3FF));
    AppendUtf8(text, code);
  }
  return text;
}

// In UTF-8 a byte above 127 never stands alone.
bool IsLatin1(ByteView bytes) {
  const auto high = [&](size_t i) { return i < bytes.size() && bytes[i] > 127; };
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (high(i) && !high(i - 1) && !high(i + 1)) return true;
  }
  return false;
}

std::string Decode(ByteView bytes) {
  const std::string_view raw = AsText(bytes);
  if (raw.starts_with("\xFF\xFE") || raw.starts_with("\xFE\xFF")) return FromUtf16(bytes, bytes[0] == 0xFE);
  if (const size_t zero = raw.find('\0'); zero != std::string_view::npos) return FromUtf16(bytes, zero % 2 == 0);
  if (!IsLatin1(bytes)) return std::string(raw);
  std::string text;
  for (const uint8_t byte : bytes) AppendUtf8(text, byte);
  return text;
}

}  // namespace

StatusOr<std::string> ReadText(const std::string& path) {
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(path));
  std::string text = Decode(file);
  if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; text.starts_with(kMark)) text.erase(0, kMark.size());
  return text;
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

#include "kiln/base/text.h"

#include <algorithm>
#include <cstdint>

#include <utf8.h>

#include "kiln/base/status.h"

namespace kiln {

std::string Printable(std::string_view text) {
  constexpr size_t kLongestCharacter = 4;
  std::string result;
  while (!text.empty()) {
    const char *const start = text.data(), *end = start;
    const bool is_utf8 = utf8::find_invalid(start, start + std::min(text.size(), kLongestCharacter)) != start;
    const uint32_t code = is_utf8 ? utf8::unchecked::next(end) : 0;
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    result += is_control ? Formatted("\\x%02x", static_cast<uint8_t>(*start)) : std::string(start, end);
    text.remove_prefix(is_control ? 1 : end - start);
  }
  return result;
}

std::string Quoted(std::string_view text) { return Formatted("'%s'", Printable(text)); }

std::string Join(std::span<const std::string> parts, std::string_view separator) {
  std::string result;
  for (const std::string& part : parts) {
    if (&part != parts.data()) result += separator;
    result += part;
  }
  return result;
}

}  // namespace kiln

#include "source/literals.h"

#include <charconv>
#include <cmath>

namespace kiln {

std::string FloatLiteral(float number) {
  if (std::isnan(number)) return "NAN";
  if (std::isinf(number)) return number < 0 ? "-HUGE_VALF" : "HUGE_VALF";
  char digits[32];
  const std::string text(digits, std::to_chars(std::begin(digits), std::end(digits), number).ptr);
  return text + (text.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

std::string StringLiteral(std::string_view bytes) {
  constexpr size_t kPiece = 2048;  // MSVC takes at most 16,380 characters between two quotes.
  std::string text = "\"";
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i > 0 && i % kPiece == 0) text += "\" \"";
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' && byte != '?') {
      text += bytes[i];
      continue;
    }
    // An octal escape ends at its third digit, or before anything that is no digit.
    const bool digit_follows = i + 1 < bytes.size() && bytes[i + 1] >= '0' && bytes[i + 1] <= '9';
    text += '\\';
    for (int shift = 6; shift >= 0; shift -= 3) {
      if (digit_follows || shift == 0 || byte >> shift != 0) text += static_cast<char>('0' + (byte >> shift & 7));
    }
  }
  return text + '"';
}

}  // namespace kiln

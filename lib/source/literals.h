// Pieces of C and C++ source.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

namespace kiln {

/// The shortest literal that reads back exactly. One that is not finite needs <math.h>.
std::string FloatLiteral(float number);
/// A list of numbers in braces.
template <class Numbers>
std::string ListLiteral(const Numbers& numbers) {
  std::string text;
  for (const auto number : numbers) {
    text += text.empty() ? "" : ", ";
    if constexpr (std::is_same_v<decltype(number), const float>) {
      text += FloatLiteral(number);
    } else {
      text += std::to_string(number);
    }
  }
  return "{" + text + "}";
}
/// Printable ASCII on one line, in double quotes, with no trigraph. So it is also how text goes into a // comment.
std::string StringLiteral(std::string_view bytes);

}  // namespace kiln

// Text for people to read.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kiln {

/// Valid UTF-8 with no control characters: those, and bytes that are not UTF-8, become \xNN. Text from a model or a
/// file name passes through here before it is shown, so that it cannot drive a terminal.
std::string Printable(std::string_view text);

/// Printable(text) in single quotes.
std::string Quoted(std::string_view text);

std::string Join(std::span<const std::string> parts, std::string_view separator);

}  // namespace kiln

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/base/bytes.h"
#include "kiln/base/status.h"

namespace kiln {

/// As UTF-8, if the bytes start with UTF-16's byte order mark. It stops at half a surrogate pair, with a zero in its
/// place.
std::optional<std::string> FromUtf16(ByteView bytes);

/// As UTF-8 without a byte order mark. The file is UTF-8, or UTF-16 with the mark.
StatusOr<std::string> ReadText(const std::string& path);

/// The lines of that text that are not blank, trimmed. They end in LF, CRLF or CR.
StatusOr<std::vector<std::string>> ReadLines(const std::string& path);

}  // namespace kiln

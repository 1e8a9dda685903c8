#pragma once

#include <string>
#include <vector>

#include "kiln/base/status.h"

namespace kiln {

/// The lines that are not blank, trimmed and as UTF-8. The file is UTF-8, UTF-16 or Latin-1, with or without a byte
/// order mark, and its lines end in LF, CRLF or CR.
StatusOr<std::vector<std::string>> ReadLines(const std::string& path);

}  // namespace kiln

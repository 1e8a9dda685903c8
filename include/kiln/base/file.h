#pragma once

#include <string>

#include "kiln/base/bytes.h"
#include "kiln/base/status.h"

namespace kiln {

/// Errors name the file.
StatusOr<Bytes> ReadFile(const std::string& path);

/// Writes beside `path` and then renames, so a failure leaves no partial file and keeps an existing one whole.
Status WriteFile(const std::string& path, ByteView bytes);

}  // namespace kiln

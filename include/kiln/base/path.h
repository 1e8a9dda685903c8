// Paths are UTF-8 strings in every API. std::filesystem reads a plain string in the user's code page on Windows, so
// these two are the only way between them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "kiln/base/status.h"

namespace kiln {

inline std::filesystem::path NativePath(std::string_view utf8) { return std::u8string(utf8.begin(), utf8.end()); }

/// With forward slashes, which every system takes, so that paths sort and print alike on all.
inline std::string Utf8(const std::filesystem::path& path) {
  const std::u8string text = path.generic_u8string();
  return {text.begin(), text.end()};
}

/// The absolute path of the folder that holds a file. For an empty path, the working folder.
StatusOr<std::filesystem::path> FolderOf(const std::string& path);

/// As in "model.onnx: cannot read: No such file or directory".
Status FileError(const std::string& path, std::string_view action, std::error_code cause);

}  // namespace kiln

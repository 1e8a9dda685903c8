#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>

#include "kiln/base/bytes.h"
#include "kiln/base/status.h"

namespace kiln {

/// ReadFile refuses a file of this size.
inline constexpr size_t kMaxFileBytes = size_t{1} << 31;

/// Errors name the file.
StatusOr<Bytes> ReadFile(const std::string& path);

/// A file's bytes, which are valid while `owner` lives.
struct MappedFile {
  ByteView bytes;
  std::shared_ptr<const void> owner;
};

/// A large file is mapped, and may then be replaced but must not be written to. Any other is read.
StatusOr<MappedFile> MapFile(const std::string& path);

/// Writes beside `path` and then renames, so a failure leaves no partial file and keeps an existing one whole. A file
/// that is replaced passes on its permissions.
Status WriteFile(const std::string& path, ByteView bytes);

/// The same for several files, each a path and its bytes. None is renamed until all are written.
Status WriteFiles(std::span<const std::pair<std::string, ByteView>> files);

/// An error if `output` is one of the files that a job reads, under any name.
Status CheckNotAnInput(const std::string& output, std::span<const std::string> inputs);

}  // namespace kiln

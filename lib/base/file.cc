#include "kiln/base/file.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <list>

#include "base/large_bytes.h"
#include "kiln/base/path.h"
#include "kiln/base/system.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::error_code LastError() { return {errno, std::generic_category()}; }

bool WriteAll(std::FILE* file, ByteView bytes) {
  return (bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size()) && std::fflush(file) == 0;
}

// An atomic write: a temporary file beside the destination, which is removed unless it is committed.
class PendingFile {
 public:
  PendingFile(std::string path, ByteView bytes) : path_(std::move(path)), bytes_(bytes) {}
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() {
    if (std::error_code ignored; !temporary_.empty()) fs::remove(temporary_, ignored);
  }

  Status Write() {
    std::error_code ignored;
    destination_ = NativePath(path_);
    if (fs::is_directory(destination_, ignored)) return Failure(make_error_code(std::errc::is_a_directory));
    if (fs::is_other(destination_, ignored)) {  // A device or a pipe, which a rename would replace.
      const os::File file = os::Open(destination_, os::Access::kWrite);
      return file && WriteAll(file.get(), bytes_) ? OkStatus() : Failure(LastError());
    }

    static std::atomic<unsigned> count = 0;
    if (fs::is_symlink(destination_, ignored)) destination_ = fs::weakly_canonical(destination_);
    fs::path temporary = fs::path(destination_) += NativePath(Formatted(".%d-%d.tmp", os::ProcessId(), count++));
    const os::File file = os::Open(temporary, os::Access::kCreateNew);
    if (!file) return Failure(LastError());
    temporary_ = std::move(temporary);
    if (const fs::file_status old = fs::status(destination_, ignored); fs::exists(old)) {
      fs::permissions(temporary_, old.permissions(), ignored);  // FAT, as on a board's card, has none.
    }
    return WriteAll(file.get(), bytes_) && os::Sync(file.get()) ? OkStatus() : Failure(LastError());
  }

  Status Commit() {
    if (temporary_.empty()) return OkStatus();
    if (const std::error_code error = os::Replace(temporary_, destination_)) return Failure(error);
    temporary_.clear();
    return OkStatus();
  }

 private:
  Status Failure(std::error_code cause) const { return FileError(path_, "write", cause); }

  std::string path_;
  fs::path destination_, temporary_;
  ByteView bytes_;
};

}  // namespace

Status FileError(const std::string& path, std::string_view action, std::error_code cause) {
  return absl::NotFoundError(Formatted("%s: cannot %s: %s", Printable(path), action, os::Describe(cause)));
}

StatusOr<fs::path> FolderOf(const std::string& path) {
  std::error_code error;
  const fs::path file = fs::absolute(path.empty() ? "./" : NativePath(path), error);
  if (error) return FileError(path.empty() ? "the working folder" : path, "be resolved", error);
  return file.parent_path();
}

StatusOr<Bytes> ReadFile(const std::string& path) {
  return Guarded([&]() -> StatusOr<Bytes> {
    const fs::path native = NativePath(path);
    std::error_code unknown;
    if (fs::is_directory(native, unknown)) return FileError(path, "read", make_error_code(std::errc::is_a_directory));
    const os::File file = os::Open(native, os::Access::kRead);
    if (!file) return FileError(path, "read", LastError());

    // A pipe has no size, so the size is only a first guess.
    constexpr size_t kLeastRead = 4096;
    const uintmax_t size = fs::file_size(native, unknown);
    const auto expected = static_cast<size_t>(unknown ? 0 : std::min<uintmax_t>(size, kMaxFileBytes));
    Bytes bytes;
    if (expected < kMaxFileBytes) bytes.reserve(expected + kLeastRead);
    while (std::max(bytes.size(), expected) < kMaxFileBytes) {
      CancellationPoint();
      const size_t start = bytes.size();
      const size_t want = std::clamp(bytes.capacity() - start, kLeastRead, kBytesBetweenPolls);
      bytes.resize(start + want);
      bytes.resize(start + std::fread(bytes.data() + start, 1, want, file.get()));
      if (std::ferror(file.get()) != 0) return FileError(path, "read", LastError());
      if (std::feof(file.get()) != 0) return bytes;
    }
    return TooLarge("%s: the file is over the limit of 2 GiB", Printable(path));
  });
}

StatusOr<MappedFile> MapFile(const std::string& path) {
  return Guarded([&]() -> StatusOr<MappedFile> {
    constexpr uintmax_t kLeastMapped = 16 << 20;  // A smaller file is quick to copy, and then safe from writers.
    std::error_code unknown;
    if (const fs::path native = NativePath(path); fs::file_size(native, unknown) >= kLeastMapped && !unknown) {
      size_t size = 0;
      if (const std::shared_ptr<const void> mapped = os::Map(native, size))
        return MappedFile{{static_cast<const uint8_t*>(mapped.get()), size}, mapped};
    }
    KILN_ASSIGN_OR_RETURN(Bytes bytes, ReadFile(path));
    const auto owner = std::make_shared<const Bytes>(std::move(bytes));
    return MappedFile{*owner, owner};
  });
}

Status WriteFile(const std::string& path, ByteView bytes) {
  return Guarded([&] { return WriteFiles(std::array{std::pair(path, bytes)}); });
}

Status WriteFiles(std::span<const std::pair<std::string, ByteView>> files) {
  return Guarded([&]() -> Status {
    std::list<PendingFile> pending;
    for (const auto& [path, bytes] : files) KILN_RETURN_IF_ERROR(pending.emplace_back(path, bytes).Write());
    for (PendingFile& file : pending) KILN_RETURN_IF_ERROR(file.Commit());
    return OkStatus();
  });
}

Status CheckNotAnInput(const std::string& output, std::span<const std::string> inputs) {
  std::error_code missing;
  if (!fs::is_regular_file(NativePath(output), missing)) return OkStatus();
  for (const std::string& input : inputs) {
    if (!fs::equivalent(NativePath(output), NativePath(input), missing)) continue;
    return BadUsage("writing %s would replace %s, which is one of the inputs; choose another name", Quoted(output),
                    Quoted(input));
  }
  return OkStatus();
}

}  // namespace kiln

#include "kiln/base/file.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <clocale>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <list>
#include <memory>
#include <system_error>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/large_bytes.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

// Whatever the host's locale, which might translate it into an encoding other than UTF-8.
std::string Reason(int code) {
  const std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> plain(newlocale(LC_ALL_MASK, "C", nullptr),
                                                                                   freelocale);
  return plain ? strerror_l(code, plain.get()) : Formatted("error %d", code);
}

Status FileError(const std::string& path, std::string_view action, int code) {
  return absl::NotFoundError(Formatted("%s: cannot %s: %s", Printable(path), action, Reason(code)));
}

bool WriteAll(std::FILE* file, ByteView bytes) {
  return (bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size()) && std::fflush(file) == 0;
}

// Bytes that wait beside their destination. They are removed unless they are put in its place.
class PendingFile {
 public:
  PendingFile(std::string path, ByteView bytes) : path_(std::move(path)), bytes_(bytes) {}
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() {
    if (!temporary_.empty()) std::remove(temporary_.c_str());
  }

  Status Write() {
    std::error_code ignored;
    if (fs::is_directory(path_, ignored)) return FileError(path_, "write", EISDIR);
    if (fs::is_other(path_, ignored)) {  // A device or a pipe, which a rename would replace.
      const File file(std::fopen(path_.c_str(), "wb"));
      return file && WriteAll(file.get(), bytes_) ? OkStatus() : FileError(path_, "write", errno);
    }

    static std::atomic<unsigned> count = 0;
    destination_ = fs::is_symlink(path_, ignored) ? fs::weakly_canonical(path_).string() : path_;
    std::string temporary = Formatted("%s.%d-%d.tmp", destination_, getpid(), count++);
    const File file(std::fopen(temporary.c_str(), "wbx"));
    if (!file) return FileError(path_, "write", errno);
    temporary_ = std::move(temporary);
    if (const fs::file_status old = fs::status(destination_, ignored); fs::exists(old)) {
      fs::permissions(temporary_, old.permissions(), ignored);  // FAT, as on a board's card, has none.
    }
    return WriteAll(file.get(), bytes_) && fsync(fileno(file.get())) == 0 ? OkStatus()
                                                                          : FileError(path_, "write", errno);
  }

  Status Commit() {
    if (!temporary_.empty() && std::rename(temporary_.c_str(), destination_.c_str()) != 0)
      return FileError(path_, "write", errno);
    temporary_.clear();
    return OkStatus();
  }

 private:
  std::string path_, destination_, temporary_;
  ByteView bytes_;
};

}  // namespace

StatusOr<Bytes> ReadFile(const std::string& path) {
  return Guarded([&]() -> StatusOr<Bytes> {
    const File file(std::fopen(path.c_str(), "rb"));
    if (!file) return FileError(path, "read", errno);

    // A pipe has no size, so the size is only a first guess.
    constexpr size_t kLeastRead = 4096;
    std::error_code unknown;
    const uintmax_t size = fs::file_size(path, unknown);
    const size_t expected = unknown ? 0 : size;
    Bytes bytes;
    if (expected < kMaxFileBytes) bytes.reserve(expected + kLeastRead);
    while (std::max(bytes.size(), expected) < kMaxFileBytes) {
      CancellationPoint();
      const size_t start = bytes.size();
      const size_t want = std::clamp(bytes.capacity() - start, kLeastRead, kBytesBetweenPolls);
      bytes.resize(start + want);
      bytes.resize(start + std::fread(bytes.data() + start, 1, want, file.get()));
      if (std::ferror(file.get()) != 0) return FileError(path, "read", errno);
      if (std::feof(file.get()) != 0) return bytes;
    }
    return TooLarge("%s: the file is over the limit of 2 GiB", Printable(path));
  });
}

StatusOr<MappedFile> MapFile(const std::string& path) {
  return Guarded([&]() -> StatusOr<MappedFile> {
    constexpr uintmax_t kLeastMapped = 16 << 20;  // Reading less takes a few milliseconds, and cannot be disturbed.
    std::error_code unknown;
    const uintmax_t expected = fs::file_size(path, unknown);
    const File file(unknown || expected < kLeastMapped ? nullptr : std::fopen(path.c_str(), "rb"));
    if (struct stat facts = {}; file && fstat(fileno(file.get()), &facts) == 0) {
      const auto size = static_cast<size_t>(facts.st_size);
      if (void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0); start != MAP_FAILED) {
        return MappedFile{{static_cast<const uint8_t*>(start), size},
                          std::shared_ptr<void>(start, [size](void* mapped) { munmap(mapped, size); })};
      }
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
  if (!fs::is_regular_file(output, missing)) return OkStatus();
  for (const std::string& input : inputs) {
    if (!fs::equivalent(output, input, missing)) continue;
    return BadUsage("writing %s would replace %s, which is one of the inputs; choose another name", Quoted(output),
                    Quoted(input));
  }
  return OkStatus();
}

}  // namespace kiln

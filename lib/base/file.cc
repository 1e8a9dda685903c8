#include "kiln/base/file.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include <unistd.h>

#include "kiln/base/text.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFileBytes = size_t{1} << 31;

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

Status FileError(const std::string& path, std::string_view action, int code) {
  return absl::NotFoundError(
      StrFormat("%s: cannot %s: %s", Printable(path), action, std::generic_category().message(code)));
}

bool WriteAll(std::FILE* file, ByteView bytes) {
  return (bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size()) && std::fflush(file) == 0;
}

}  // namespace

StatusOr<Bytes> ReadFile(const std::string& path) {
  return Guarded([&]() -> StatusOr<Bytes> {
    const File file(std::fopen(path.c_str(), "rb"));
    if (!file) return FileError(path, "read", errno);

    // A pipe has no size, so the size is only a first guess.
    std::error_code unknown;
    const uintmax_t expected = fs::file_size(path, unknown);
    Bytes bytes;
    for (size_t want = unknown ? 4096 : expected + 1; bytes.size() + want <= kMaxFileBytes; want = bytes.size()) {
      const size_t start = bytes.size();
      bytes.resize(start + want);
      bytes.resize(start + std::fread(bytes.data() + start, 1, want, file.get()));
      if (std::ferror(file.get()) != 0) return FileError(path, "read", errno);
      if (std::feof(file.get()) != 0) return bytes;
    }
    return TooLarge("%s: the file is over the limit of 2 GiB", Printable(path));
  });
}

Status WriteFile(const std::string& path, ByteView bytes) {
  return Guarded([&]() -> Status {
    std::error_code ignored;
    if (fs::is_other(path, ignored)) {  // A device or a pipe, which a rename would replace.
      const File file(std::fopen(path.c_str(), "wb"));
      return file && WriteAll(file.get(), bytes) ? OkStatus() : FileError(path, "write", errno);
    }

    static std::atomic<unsigned> count = 0;
    const std::string destination = fs::is_symlink(path, ignored) ? fs::weakly_canonical(path).string() : path;
    const std::string temporary = StrFormat("%s.%d-%d.tmp", destination, getpid(), count++);
    const File file(std::fopen(temporary.c_str(), "wbx"));
    if (!file) return FileError(path, "write", errno);
    if (WriteAll(file.get(), bytes) && fsync(fileno(file.get())) == 0 &&
        std::rename(temporary.c_str(), destination.c_str()) == 0) {
      return OkStatus();
    }
    const int code = errno;
    std::remove(temporary.c_str());
    return FileError(path, "write", code);
  });
}

}  // namespace kiln

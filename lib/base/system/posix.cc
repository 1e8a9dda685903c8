// Linux, macOS and Emscripten.
#include <clocale>
#include <cstring>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kiln/base/system.h"

namespace kiln::os {

File Open(const std::filesystem::path& path, Access access) {
  return File(std::fopen(path.c_str(), access == Access::kRead ? "rbe" : access == Access::kWrite ? "wbe" : "wbxe"));
}

bool Seek(std::FILE* file, int64_t offset) { return fseeko(file, offset, SEEK_SET) == 0; }

bool Sync(std::FILE* file) { return fsync(fileno(file)) == 0; }

std::error_code Replace(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code error;
  std::filesystem::rename(from, to, error);
  return error;
}

std::shared_ptr<const void> Map(const std::filesystem::path& path, size_t& size) {
  const File file = Open(path, Access::kRead);
  struct stat facts = {};
  if (!file || fstat(fileno(file.get()), &facts) != 0) return nullptr;
  size = static_cast<size_t>(facts.st_size);
  if (static_cast<off_t>(size) != facts.st_size) return nullptr;
  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (start == MAP_FAILED) return nullptr;
  return std::shared_ptr<void>(start, [size](void* mapped) { munmap(mapped, size); });
}

std::string Describe(std::error_code error) {
#ifdef __GLIBC__  // It translates by the host's locale.
  const std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> plain(newlocale(LC_ALL_MASK, "C", nullptr),
                                                                                   freelocale);
  if (plain) return strerror_l(error.value(), plain.get());
#endif
  return error.message();
}

int64_t ProcessId() { return getpid(); }

bool IsTerminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

int RunCommand(int (*main)(int, char**), int argc, char** argv) { return main(argc, argv); }

}  // namespace kiln::os

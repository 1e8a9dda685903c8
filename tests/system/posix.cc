#include <cstdlib>

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "system/system.h"

namespace kiln::test {
namespace {

std::string ForShell(const std::string& word) {
  std::string quoted = " '";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

}  // namespace

int RunProgram(const std::vector<std::string>& words, const std::filesystem::path& folder,
               const std::filesystem::path& out, const std::filesystem::path& err) {
  std::string command = "cd" + ForShell(folder) + " &&";
  for (const std::string& word : words) command += ForShell(word);
  const int status = std::system((command + " >" + ForShell(out) + " 2>" + ForShell(err)).c_str());
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

std::shared_ptr<void> LoadSharedLibrary(const std::filesystem::path& path) {
  void* const library = dlopen(path.c_str(), RTLD_NOW);
  return library == nullptr ? nullptr : std::shared_ptr<void>(library, dlclose);
}

void* FindSymbol(const std::shared_ptr<void>& library, const char* name) { return dlsym(library.get(), name); }

size_t PageBytes() { return sysconf(_SC_PAGESIZE); }

std::shared_ptr<uint8_t> FencedPages(size_t bytes) {
  const size_t all = bytes + 2 * PageBytes();
  auto* const base = static_cast<uint8_t*>(mmap(nullptr, all, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (bytes > 0 && mprotect(base + PageBytes(), bytes, PROT_READ | PROT_WRITE) != 0) std::abort();
  return {base + PageBytes(), [=](uint8_t*) { munmap(base, all); }};
}

}  // namespace kiln::test

#include <cstdlib>

#include <windows.h>

#include "system/system.h"

namespace kiln::test {
namespace {

std::filesystem::path Wide(const std::string& utf8) { return std::u8string(utf8.begin(), utf8.end()); }

// The C library takes backslashes as they are, unless a quote follows them.
std::wstring ForCommandLine(const std::wstring& word) {
  std::wstring quoted = L"\"";
  size_t backslashes = 0;
  for (const wchar_t c : word) {
    if (c == L'"') quoted.append(backslashes + 1, L'\\');
    backslashes = c == L'\\' ? backslashes + 1 : 0;
    quoted += c;
  }
  return quoted.append(backslashes, L'\\') + L"\" ";
}

template <class Function>
Function* FindFunction(const wchar_t* module, const char* name) {
  return reinterpret_cast<Function*>(reinterpret_cast<void (*)()>(GetProcAddress(GetModuleHandleW(module), name)));
}

// Under Wine the compiler is a program of the host's, which CreateProcess could start but not wait for.
int RunOnWinesHost(const std::vector<std::string>& words, const std::filesystem::path& folder,
                   const std::filesystem::path& out, const std::filesystem::path& err) {
  const auto host_path = [](const std::filesystem::path& path) -> std::string {
    return FindFunction<char*(const wchar_t*)>(L"kernel32", "wine_get_unix_file_name")(path.c_str());
  };
  std::vector<std::string> shell = {"sh", "-c", R"(cd "$0" && exec >"$1" 2>"$2" && shift 2 && "$@")"};
  for (const std::filesystem::path& path : {folder, out, err}) shell.push_back(host_path(path));
  for (const std::string& word : words) shell.push_back(Wide(word).is_absolute() ? host_path(Wide(word)) : word);
  std::vector<char*> pointers(shell.size() + 1);
  for (size_t i = 0; i < shell.size(); ++i) pointers[i] = shell[i].data();
  return FindFunction<int(char**, int)>(L"ntdll", "__wine_unix_spawnvp")(pointers.data(), /*wait=*/1);
}

}  // namespace

int RunProgram(const std::vector<std::string>& words, const std::filesystem::path& folder,
               const std::filesystem::path& out, const std::filesystem::path& err) {
  if (words[0].starts_with('/') && !words[0].ends_with(".exe")) return RunOnWinesHost(words, folder, out, err);
  std::wstring command;
  for (const std::string& word : words) command += ForCommandLine(Wide(word).native());
  SECURITY_ATTRIBUTES inherited = {.nLength = sizeof(inherited), .bInheritHandle = TRUE};
  const auto create = [&](const std::filesystem::path& path) {
    return CreateFileW(path.c_str(), GENERIC_WRITE, 0, &inherited, CREATE_ALWAYS, FILE_ATTRIBUTE_NORMAL, nullptr);
  };
  STARTUPINFOW start = {
      .cb = sizeof(start), .dwFlags = STARTF_USESTDHANDLES, .hStdOutput = create(out), .hStdError = create(err)};
  PROCESS_INFORMATION child = {};
  DWORD status = MAXDWORD;
  if (CreateProcessW(nullptr, command.data(), nullptr, nullptr, TRUE, 0, nullptr, folder.c_str(), &start, &child) !=
      0) {
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
  }
  for (HANDLE handle : {start.hStdOutput, start.hStdError, child.hProcess, child.hThread}) CloseHandle(handle);
  return static_cast<int>(status);
}

std::shared_ptr<void> LoadSharedLibrary(const std::filesystem::path& path) {
  HMODULE library = LoadLibraryW(std::filesystem::path(path).make_preferred().c_str());
  return library == nullptr ? nullptr : std::shared_ptr<void>(library, FreeLibrary);
}

void* FindSymbol(const std::shared_ptr<void>& library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library.get()), name));
}

size_t PageBytes() {
  SYSTEM_INFO system = {};
  GetSystemInfo(&system);
  return system.dwPageSize;
}

std::shared_ptr<uint8_t> FencedPages(size_t bytes) {
  auto* const base = static_cast<uint8_t*>(VirtualAlloc(nullptr, bytes + 2 * PageBytes(), MEM_RESERVE, PAGE_NOACCESS));
  if (bytes > 0 && VirtualAlloc(base + PageBytes(), bytes, MEM_COMMIT, PAGE_READWRITE) == nullptr) std::abort();
  return {base + PageBytes(), [=](uint8_t*) { VirtualFree(base, 0, MEM_RELEASE); }};
}

}  // namespace kiln::test

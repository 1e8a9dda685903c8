// Windows, where every narrow function of the system takes the user's code page, so only the wide ones are called.
#include <cstring>
#include <vector>

#include <fcntl.h>
#include <io.h>
#include <windows.h>
// It needs windows.h.
#include <shellapi.h>

#include "kiln/base/system.h"

namespace kiln::os {
namespace {

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

// With FILE_SHARE_DELETE, so that others can still replace the file.
Handle OpenShared(const std::filesystem::path& path, DWORD access) {
  HANDLE file = CreateFileW(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr, OPEN_EXISTING,
                            FILE_ATTRIBUTE_NORMAL, nullptr);
  return {file == INVALID_HANDLE_VALUE ? nullptr : file, CloseHandle};
}

// Unlike MoveFileEx, this replaces a file that is open. It needs NTFS and Windows 10.
bool RenameAsPosix(const std::filesystem::path& from, const std::filesystem::path& to) {
  constexpr auto kRenameWithFlags = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);  // FileRenameInfoEx
  constexpr DWORD kReplaceIfExists = 1, kPosixSemantics = 2, kFlags = kReplaceIfExists | kPosixSemantics;
  const std::wstring name = std::filesystem::absolute(to).make_preferred();
  std::vector<FILE_RENAME_INFO> request(2 + name.size() * sizeof(wchar_t) / sizeof(FILE_RENAME_INFO));
  auto* const bytes = reinterpret_cast<char*>(request.data());
  request[0].FileNameLength = static_cast<DWORD>(name.size() * sizeof(wchar_t));
  std::memcpy(bytes, &kFlags, sizeof(kFlags));  // Older headers do not name the member.
  std::memcpy(bytes + offsetof(FILE_RENAME_INFO, FileName), name.data(), request[0].FileNameLength);
  const Handle file = OpenShared(from, DELETE);
  const auto size = static_cast<DWORD>(request.size() * sizeof(FILE_RENAME_INFO));
  return file && SetFileInformationByHandle(file.get(), kRenameWithFlags, bytes, size) != 0;
}

std::string ToUtf8(const wchar_t* text) {
  std::string utf8(WideCharToMultiByte(CP_UTF8, 0, text, -1, nullptr, 0, nullptr, nullptr) - 1, '\0');
  WideCharToMultiByte(CP_UTF8, 0, text, -1, utf8.data(), static_cast<int>(utf8.size() + 1), nullptr, nullptr);
  return utf8;
}

}  // namespace

File Open(const std::filesystem::path& path, Access access) {
  const int creation = access == Access::kWrite ? _O_CREAT | _O_TRUNC : _O_CREAT | _O_EXCL;
  const int flags = _O_BINARY | _O_NOINHERIT | (access == Access::kRead ? _O_RDONLY : _O_WRONLY | creation);
  constexpr int kReadAndWrite = 0600;
  const int descriptor = _wopen(path.c_str(), flags, kReadAndWrite);
  return File(descriptor < 0 ? nullptr : _fdopen(descriptor, access == Access::kRead ? "rb" : "wb"));
}

bool Seek(std::FILE* file, int64_t offset) { return _fseeki64(file, offset, SEEK_SET) == 0; }

bool Sync(std::FILE* file) { return _commit(_fileno(file)) == 0; }

std::error_code Replace(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (RenameAsPosix(from, to) || MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING) != 0) return {};
  return {static_cast<int>(GetLastError()), std::system_category()};
}

std::shared_ptr<const void> Map(const std::filesystem::path& path, size_t& size) {
  const Handle file = OpenShared(path, GENERIC_READ);
  LARGE_INTEGER bytes = {};
  if (!file || GetFileSizeEx(file.get(), &bytes) == 0) return nullptr;
  size = static_cast<size_t>(bytes.QuadPart);
  const Handle mapping(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr), CloseHandle);
  const void* const start = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0) : nullptr;
  return start == nullptr ? nullptr : std::shared_ptr<const void>(start, UnmapViewOfFile);
}

// The C library's messages are never translated, and the system's are.
std::string Describe(std::error_code error) {
  const std::error_condition portable = error.default_error_condition();
  return portable.category() == std::generic_category() ? portable.message()
                                                        : "Windows error " + std::to_string(error.value());
}

int64_t ProcessId() { return GetCurrentProcessId(); }

bool IsTerminal(std::FILE* stream) { return _isatty(_fileno(stream)) != 0; }

int RunCommand(int (*main)(int, char**), int argc, char** /*argv*/) {
  const std::unique_ptr<wchar_t*, decltype(&LocalFree)> wide(CommandLineToArgvW(GetCommandLineW(), &argc), LocalFree);
  if (!wide) return 1;
  std::vector<std::string> words(argc);
  std::vector<char*> pointers(argc + 1);
  for (int i = 0; i < argc; ++i) pointers[i] = (words[i] = ToUtf8(wide.get()[i])).data();

  // What is redirected to a file has the same bytes as on any system.
  for (std::FILE* stream : {stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
  const UINT shells_code_page = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  const int status = main(argc, pointers.data());
  std::fflush(nullptr);
  SetConsoleOutputCP(shells_code_page);
  return status;
}

}  // namespace kiln::os

// What Kiln asks of the operating system. lib/base/system has a file for each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>

namespace kiln::os {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

enum class Access : uint8_t { kRead, kWrite, kCreateNew };

/// In binary mode, and hidden from child processes. On failure it is null, and errno is set.
File Open(const std::filesystem::path& path, Access access);

/// From the start of the file. fseek and streams keep only 32 bits of an offset on Windows. On failure errno is set.
bool Seek(std::FILE* file, int64_t offset);

/// Waits until what was flushed is on the disk. On failure errno is set.
bool Sync(std::FILE* file);

/// Renames in one step, over any file at `to`, even one that is mapped.
std::error_code Replace(const std::filesystem::path& from, const std::filesystem::path& to);

/// The whole file, read-only, and its size. Null if it cannot be mapped.
std::shared_ptr<const void> Map(const std::filesystem::path& path, size_t& size);

/// In English, since a translation might not be in UTF-8.
std::string Describe(std::error_code error);

int64_t ProcessId();

bool IsTerminal(std::FILE* stream);

/// Calls a command's `main` with arguments in UTF-8, and with standard output and error taking that.
int RunCommand(int (*main)(int argc, char** argv), int argc, char** argv);

}  // namespace kiln::os

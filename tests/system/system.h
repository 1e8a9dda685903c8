// What the tests ask of the operating system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace kiln::test {

/// Runs a program in `folder`, with its two streams going to files, and gives its exit status. Words are UTF-8.
int RunProgram(const std::vector<std::string>& words, const std::filesystem::path& folder,
               const std::filesystem::path& out, const std::filesystem::path& err);

/// Null if it cannot be loaded.
std::shared_ptr<void> LoadSharedLibrary(const std::filesystem::path& path);
void* FindSymbol(const std::shared_ptr<void>& library, const char* name);

size_t PageBytes();

/// Whole pages, with one on either side that may not be touched.
std::shared_ptr<uint8_t> FencedPages(size_t bytes);

}  // namespace kiln::test

// The text of lib/kernels is compiled into the compiler, so that generated source has the runtime's own kernels.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/fields.h"

namespace kiln {

/// Whole files of lib/kernels, each once and after those that it includes. Files are named as "common/vector.h".
class KernelText {
 public:
  void Include(std::string_view file);
  /// Puts other text in a file's place. It must not have been included yet.
  void Replace(std::string_view file, std::string_view text);
  /// Whatever includes `file` gets `other` in its place.
  void Alias(std::string_view file, std::string_view other) { aliases_.emplace(file, other); }

  const std::string& text() const { return text_; }

 private:
  void Expand(std::string_view text);

  std::set<std::string, std::less<>> done_;
  std::map<std::string, std::string, std::less<>> aliases_;
  std::string text_;
};

/// "NAME = VALUE" for each field of the object that differs from its default.
std::vector<std::string> Assignments(std::span<const kernels::Field> fields, const void* object);

/// The items with ", " between them, in lines that start with `indent` spaces and are at most 120 columns wide.
std::string WrapList(std::span<const std::string> items, size_t indent);

}  // namespace kiln

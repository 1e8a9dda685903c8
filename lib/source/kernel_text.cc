#include "source/kernel_text.h"

#include <bit>
#include <map>

#include <absl/strings/str_split.h>

#include "kiln/base/status.h"
#include "source/literals.h"

namespace kiln {

std::map<std::string_view, std::string_view> KernelFiles();  // From kiln_embed_text.

namespace {

std::string LiteralOf(const kernels::Field& field, uint32_t word) {
  using enum kernels::Field::Type;
  switch (field.type) {
    case kSigned:
      return std::to_string(static_cast<int32_t>(word));
    case kUnsigned:
      return Formatted("%du", word);
    case kFloat:
      return FloatLiteral(std::bit_cast<float>(word));
    case kBool:
      return word != 0 ? "true" : "false";
    case kEnum:
      break;
  }
  return Formatted("%s::%s", field.spelling.type, kernels::NameAt(field.spelling.enumerators, word));
}

}  // namespace

void KernelText::Include(std::string_view file) {
  static const auto kFiles = KernelFiles();
  if (const auto alias = aliases_.find(file); alias != aliases_.end()) file = alias->second;
  if (done_.emplace(file).second) Expand(kFiles.at(file));
}

void KernelText::Replace(std::string_view file, std::string_view text) {
  done_.emplace(file);
  Expand(text);
}

void KernelText::Expand(std::string_view text) {
  constexpr std::string_view kInclude = "#include \"kernels/";
  std::string own;
  for (const std::string& line : std::vector<std::string>(absl::StrSplit(std::string(text), '\n'))) {
    if (line.starts_with(kInclude)) {
      Include(line.substr(kInclude.size(), line.rfind('"') - kInclude.size()));
    } else if (line != "#pragma once" && !(line.empty() && own.ends_with("\n\n"))) {
      own += line + "\n";
    }
  }
  text_ += own;
}

std::vector<std::string> Assignments(std::span<const kernels::Field> fields, const void* object) {
  std::vector<std::string> list;
  for (const kernels::Field& field : fields) {
    if (const uint32_t word = field.Read(object); word != field.default_word)
      list.push_back(field.name + " = " + LiteralOf(field, word));
  }
  return list;
}

std::string WrapList(std::span<const std::string> items, size_t indent) {
  constexpr size_t kWidth = 120;
  std::string text(indent, ' ');
  for (size_t line = 0; const std::string& item : items) {
    if (&item != items.data()) {
      const bool is_full = text.size() - line + item.size() + 4 > kWidth;
      text += is_full ? ",\n" + std::string(indent, ' ') : ", ";
      if (is_full) line = text.size() - indent;
    }
    text += item;
  }
  return text;
}

}  // namespace kiln

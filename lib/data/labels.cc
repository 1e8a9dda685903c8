#include "data/labels.h"

#include <algorithm>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include "base/text_file.h"
#include "data/sample.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/data/npy.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::optional<int64_t> ToClass(const std::string& text) {
  int64_t number = 0;
  return absl::SimpleAtoi(text, &number) && number >= 0 ? std::optional(number) : std::nullopt;
}

// Folders are often named as a file system or a shell allows, so "Traffic_Light" is "traffic light".
std::string Key(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(name));
}

using ClassNames = std::map<std::string, int64_t>;

StatusOr<std::vector<std::string>> ReadClassLines(const std::string& path) {
  KILN_ASSIGN_OR_RETURN(std::vector<std::string> lines, ReadLines(path));
  if (lines.empty()) return Invalid("%s names no class; put one name on each line", Printable(path));
  return lines;
}

// Where a line's position is its class, one line more or fewer shifts every class after it.
Status CheckLineCount(const std::string& path, const std::vector<std::string>& lines, const ClassScores& scores) {
  const int64_t surplus = std::ssize(lines) + scores.offset.value_or(0) - scores.count;
  if (surplus == 0 || (surplus < 0 && scores.offset)) return OkStatus();
  return Invalid(
      "%s names %d classes, from %s on, but the network has %d scores; %s, or give --label-offset: %d if the "
      "difference lies at the start",
      Printable(path), lines.size(), Quoted(lines[0]), scores.count,
      surplus > 0 ? "delete any header line" : "name every class", scores.count - std::ssize(lines));
}

// A line is a name ("tabby cat"), a number and a name ("3 cat", "3: cat"), or an identifier and names
// ("n02123045 tabby, tabby cat"). Whole lines take precedence over parts of lines.
StatusOr<ClassNames> ReadClassNames(const std::string& path, std::optional<ClassScores> scores) {
  KILN_ASSIGN_OR_RETURN(const std::vector<std::string> lines, ReadClassLines(path));
  ClassNames names;
  for (int64_t i = 0; i < std::ssize(lines); ++i) names.emplace(Key(lines[i]), i);
  const auto first_word = [](const std::string& line) { return line.substr(0, line.find_first_of(" \t:,")); };
  const bool numbered = std::ranges::all_of(
      lines, [&](const std::string& line) { return line != first_word(line) && ToClass(first_word(line)); });
  if (scores && !numbered) KILN_RETURN_IF_ERROR(CheckLineCount(path, lines, *scores));
  for (int64_t i = 0; i < std::ssize(lines); ++i) {
    const std::string word = first_word(lines[i]);
    const std::string rest = lines[i].substr(std::min(word.size() + 1, lines[i].size()));
    if (numbered) {
      names.emplace(Key(rest), ToClass(word).value_or(i));
    } else {
      names.emplace(Key(lines[i].substr(0, lines[i].find(','))), i);
      if (std::ranges::any_of(word, absl::ascii_isdigit) && !ToClass(word)) names.emplace(Key(word), i);
    }
  }
  return names;
}

std::string FindNamesFile(const std::string& root) {
  for (const char* place : {"labels.txt", "../labels.txt"}) {
    const fs::path file = NativePath(root) / place;
    if (std::error_code ignored; fs::is_regular_file(file, ignored)) return Utf8(file);
  }
  return "";
}

// Numbers count as they are unless `names` has them too.
std::optional<int64_t> ClassOf(const fs::path& file, const fs::path& root, const ClassNames& names) {
  std::vector<fs::path> folders;
  for (const fs::path& folder : file.lexically_relative(root).parent_path()) folders.push_back(folder);
  if (folders.empty()) folders = {fs::absolute(file).lexically_normal().parent_path().filename()};
  for (const fs::path& folder : folders) {
    if (const auto named = names.find(Key(Utf8(folder))); named != names.end()) return named->second;
    if (const std::optional<int64_t> number = ToClass(Utf8(folder))) return number;
  }
  return std::nullopt;
}

// Label files often number their lines, as "0 person" or "0: person", in any order. Unless each class has its number
// once, the digits belong to the names.
std::vector<std::string> WithoutNumbers(const std::vector<std::string>& lines) {
  std::vector<std::string> names(lines.size());
  for (const std::string& line : lines) {
    const size_t end = line.find_first_of(": \t"), start = line.find_first_not_of(": \t", end);
    const int64_t number = ToClass(line.substr(0, end)).value_or(INT64_MAX);
    if (start == std::string::npos || number >= std::ssize(names) || !names[number].empty()) return lines;
    names[number] = line.substr(start);
  }
  return names;
}

}  // namespace

StatusOr<std::vector<std::string>> ReadClassFile(const std::string& path) {
  return Guarded([&]() -> StatusOr<std::vector<std::string>> {
    KILN_ASSIGN_OR_RETURN(const std::vector<std::string> lines, ReadClassLines(path));
    return WithoutNumbers(lines);
  });
}

StatusOr<std::vector<int64_t>> ReadClassList(const std::string& path, size_t sample_count) {
  std::vector<int64_t> classes;
  if (KindOf(path) == SampleKind::kNpy) {
    KILN_ASSIGN_OR_RETURN(const Tensor array, ReadNpy(path));
    const Tensor numbers = CastTo(array, DType::kInt64);
    if (CastTo(numbers, array.dtype()) != array) return Invalid("%s: a class is not a whole number", Printable(path));
    classes.assign(numbers.values<int64_t>().begin(), numbers.values<int64_t>().end());
  } else {
    KILN_ASSIGN_OR_RETURN(const std::vector<std::string> lines, ReadLines(path));
    for (const std::string& line : lines) {
      const std::optional<int64_t> number = ToClass(line);
      if (!number) return Invalid("%s: %s is not a class number", Printable(path), Quoted(line));
      classes.push_back(*number);
    }
  }
  if (classes.size() == sample_count) return classes;
  return Invalid("%s holds %d numbers, but must hold one class for each of %d samples", Printable(path), classes.size(),
                 sample_count);
}

StatusOr<std::vector<int64_t>> ClassesOfFolders(const std::string& root, std::span<const std::string> files,
                                                const std::string& names, std::optional<ClassScores> scores) {
  const bool by_number = names.empty() && std::ranges::all_of(files, [&](const std::string& file) {
                           return ClassOf(NativePath(file), NativePath(root), {}).has_value();
                         });
  const std::string names_file = by_number || !names.empty() ? names : FindNamesFile(root);
  KILN_ASSIGN_OR_RETURN(const ClassNames known, names_file.empty() ? ClassNames() : ReadClassNames(names_file, scores));

  std::vector<int64_t> classes;
  for (const std::string& file : files) {
    const std::optional<int64_t> found = ClassOf(NativePath(file), NativePath(root), known);
    if (!found) {
      return Invalid("%s: put each sample in a folder named by its class number, or %s", Printable(file),
                     names_file.empty() ? "give --labels" : "by a line of " + Printable(names_file));
    }
    classes.push_back(*found);
  }
  return classes;
}

}  // namespace kiln

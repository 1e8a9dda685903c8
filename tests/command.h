// Runs the kiln command, or another program, as a user would.
#pragma once

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "kiln/base/file.h"
#include "support.h"
#include "system/system.h"

namespace kiln::test {

using Json = nlohmann::json;

struct Result {
  int status;
  std::string out, err;
};

inline std::string Text(const std::string& path) { return std::string(AsText(Must(ReadFile(path)))); }

inline Result Spawn(const std::vector<std::string>& arguments, const std::string& folder = ".") {
  const TempDir dir;
  const int status = RunProgram(arguments, NativePath(folder), dir.Native("out"), dir.Native("err"));
  return {status, Text(dir / "out"), Text(dir / "err")};
}

/// The words that start a program which was built for the same processor as the tests.
inline std::vector<std::string> Emulated(const std::vector<std::string>& arguments) {
  std::vector<std::string> words = absl::StrSplit(KILN_EMULATOR, ' ', absl::SkipEmpty());
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

inline Result Kiln(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), KILN_COMMAND);
  return Spawn(Emulated(arguments));
}

#ifndef _WIN32
/// `setup` is a line for the shell, such as one that sets a limit.
inline Result KilnAfter(const std::string& setup, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), KILN_COMMAND);
  arguments = Emulated(arguments);
  arguments.insert(arguments.begin(), {"sh", "-c", setup + R"( && exec "$@")", "sh"});
  return Spawn(arguments);
}
#endif

inline Result Succeeded(Result result) {
  INFO(result.err);
  REQUIRE(result.status == 0);
  return result;
}

inline Result Succeeds(const std::vector<std::string>& arguments) { return Succeeded(Kiln(arguments)); }

inline Json Ask(std::vector<std::string> arguments) {
  arguments.emplace_back("--json");
  return Json::parse(Succeeds(arguments).out);
}

}  // namespace kiln::test

// Runs the kiln command, or another program, as a user would.
#pragma once

#include <cstdlib>

#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>

#include "kiln/base/file.h"
#include "support.h"

namespace kiln::test {

using Json = nlohmann::json;

struct Result {
  int status;
  std::string out, err;
};

inline std::string Text(const std::string& path) { return std::string(AsText(Must(ReadFile(path)))); }

inline Result Spawn(const std::vector<std::string>& arguments) {
  const TempDir dir;
  std::string command;
  for (const std::string& argument : arguments)
    command += " '" + absl::StrReplaceAll(argument, {{"'", R"('\'')"}}) + "'";
  const int status = std::system(Formatted("%s >'%s' 2>'%s'", command, dir / "out", dir / "err").c_str());
  return {WEXITSTATUS(status), Text(dir / "out"), Text(dir / "err")};
}

inline Result Kiln(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), KILN_COMMAND);
  return Spawn(arguments);
}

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

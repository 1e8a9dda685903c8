// Stage files, config files, comparisons and reports, through the command.
#include "command.h"

namespace kiln::test {
namespace {

using Catch::Contains;

std::vector<std::string> CompileDemo(const std::string& output, const std::vector<std::string>& further = {}) {
  std::vector<std::string> arguments = {"compile", Demo("model.onnx"), "--normalize", "0to1", "-o", output};
  arguments.insert(arguments.end(), further.begin(), further.end());
  return arguments;
}

std::string Utf16(const std::string& ascii) {
  std::string wide = "\xFF\xFE";
  for (const char c : ascii) wide += {c, '\0'};
  return wide;
}

}  // namespace

TEST_CASE("compiling onward from each stage file gives the bytes of one call, and each one runs") {
  const auto [target, file] = GENERATE(table<std::string, std::string>({{"cpu", "net.kiln"}, {"k210", "net.kmodel"}}));
  const TempDir dir;
  const std::string samples = Demo("test/0");
  Succeeds(CompileDemo(dir / file, {"--calibration", samples}));
  const std::string expected = Text(dir / file);
  for (const char* stage : {"parsed", "optimized", "quantized", "adapted"}) {
    CAPTURE(target, stage);
    Succeeds(CompileDemo(dir / "stage.json", {"--calibration", samples, "--target", target, "--stop-after", stage}));
    Succeeds({"compile", dir / "stage.json", "-o", dir / file});
    CHECK((Text(dir / file) == expected));
    CHECK(Ask({"info", dir / "stage.json"})["outputs"][0]["shape"] == Json{1, 10});
    CHECK_THAT(Succeeds({"run", dir / "stage.json", Demo("test/0/0019.png")}).out, Contains("largest:\n      0  "));
  }
}

TEST_CASE("a config file means the same however it was saved, with paths relative to itself") {
  const TempDir dir;
  Succeeds(CompileDemo(dir / "flags.kiln", {"--calibration", Demo("test/0")}));
  std::filesystem::create_directories(dir.Native("mes données"));
  std::filesystem::copy(NativePath(Demo("test/0")), dir.Native("mes données/some pictures"));
  const std::string clean =
      "// Pixels.\n{\n\n  \"normalize\": \"0to1\", /* Few. */\n  \"calibration\": \"some pictures\"\n}\n";
  const std::string windows = absl::StrReplaceAll(clean, {{"\n", "\r\n"}});
  for (const std::string& text : {clean, windows, "\xEF\xBB\xBF" + windows, Utf16(windows)}) {
    Succeeds({"compile", Demo("model.onnx"), "--config", dir.WriteText("mes données/kiln.json", text), "-o",
              dir / "net.kiln"});
    CHECK((Text(dir / "net.kiln") == Text(dir / "flags.kiln")));
  }
  const Result typo =
      Kiln(CompileDemo(dir / "net.kiln", {"--config", dir.WriteText("typo.json", R"({"calibrtion": "x"})")}));
  CHECK(typo.status == 2);
  CHECK_THAT(typo.err, Contains("typo.json") && Contains("calibrtion") && Contains("calibration"));
}

TEST_CASE("compare shows where two forms of a network diverge") {
  const TempDir dir;
  Succeeds(CompileDemo(dir / "parsed.json", {"--stop-after", "parsed"}));
  Succeeds(CompileDemo(dir / "float.kiln"));
  Succeeds(CompileDemo(dir / "net.kmodel", {"--calibration", Demo("test/0")}));
  const auto compare = [&](const std::string& file) {
    return Ask({"compare", dir / "parsed.json", dir / file, Demo("test/0/0019.png"), "--threshold", "60"});
  };
  Json same = compare("float.kiln"), parted = compare("net.kmodel");
  CHECK(same["layers"].size() > 3);
  CHECK(same["parts_at"].is_null());
  CHECK(parted["parts_at"] == 0);
  CHECK(parted["outputs"][0]["snr_db"] > 20);
}

#ifndef _WIN32
TEST_CASE("a failed or killed write leaves the earlier output whole") {
  const TempDir dir;
  const std::string net = dir.WriteText("net.kiln", "earlier");
  const auto compile_with = [&](const std::string& setup) { return KilnAfter(setup, CompileDemo(net)); };
  // Past this limit a write fails as on a full disk, or by default kills the process.
  const Result full = compile_with("trap '' XFSZ && ulimit -f 8");
  CHECK(full.status == 1);
  CHECK_THAT(full.err, Contains("net.kiln"));
  CHECK(dir.List() == std::vector<std::string>{"net.kiln"});
  compile_with("ulimit -c 0 && ulimit -f 8");
  CHECK(Text(net) == "earlier");
  CHECK_THAT(Kiln(CompileDemo(net + "/below.kiln")).err, Contains("below.kiln"));
}

TEST_CASE("a working folder that was deleted is an error of the file's, not a fault in Kiln") {
  const TempDir dir;
  const Result result = KilnAfter(Formatted("mkdir '%1$s' && cd '%1$s' && rmdir '%1$s'", dir / "gone"),
                                  {"compile", Demo("model.onnx"), "--stop-after", "parsed", "-o", "net.json"});
  CHECK(result.status == 1);
  CHECK_THAT(result.err, Contains("net.json") && Contains("No such file"));
}
#endif

}  // namespace kiln::test

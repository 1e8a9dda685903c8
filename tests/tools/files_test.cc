// The command loses none of the user's files, and says what it did with each.
#include "command.h"
#include "import/onnx/onnx_model.h"
#include "kiln/data/npy.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

void ExpectRefusedAndWhole(const std::vector<std::string>& arguments, const std::string& path, const std::string& why) {
  const std::string before = Text(path);
  const Result result = Kiln(arguments);
  CHECK(result.status != 0);
  CHECK_THAT(result.err, Contains(why));
  CHECK(Text(path) == before);
}

std::string TwoOutputs(const TempDir& dir) {
  OnnxModel model(13, {1, 2});
  model.Node("Relu", {"x"}, "y").Node("Neg", {"x"}, "z").graph().add_output()->set_name("z");
  return dir.WriteText("two.onnx", model.proto().SerializeAsString());
}

}  // namespace

TEST_CASE("no output replaces one of the job's inputs, under any name") {
  const TempDir dir;
  OnnxModel model(13, {1, 2});
  TensorProto& weights = model.Weight("w", TensorProto::FLOAT, {2, 2});
  weights.set_data_location(TensorProto::EXTERNAL);
  weights.add_external_data()->set_key("location");
  weights.mutable_external_data(0)->set_value("net.params");
  model.Node("MatMul", {"x", "w"}, "y");
  const std::string file = dir.WriteText("model.onnx", model.proto().SerializeAsString());
  const std::string data = dir.Write("net.params", Floats({4}, {1, 2, 3, 4}).bytes());
  ExpectRefusedAndWhole({"compile", file, "--external-weights", "-o", dir / "net.cpp"}, data, "one of the inputs");

  for (int i = 0; i < 8; ++i) dir.Write(Formatted("samples/%d.bin", i), Random({.shape = {2}}).bytes());
  const std::string sample = dir / "samples/3.bin";
  fs::create_hard_link(NativePath(sample), dir.Native("linked.kiln"));
  for (const std::string& output : {sample, dir / "linked.kiln"}) {
    ExpectRefusedAndWhole({"compile", file, "--target", "cpu", "--calibration", dir / "samples", "-o", output}, sample,
                          "one of the inputs");
  }

  const std::string array = dir.Write("out/output_0.npy", ToNpy(Floats({1, 2}, {1, 2})));
  ExpectRefusedAndWhole({"run", file, array, "-o", dir / "out"}, array, "one of the inputs");
  for (const std::string& drawing : {array, file, data}) {
    ExpectRefusedAndWhole({"run", file, array, "--draw", drawing}, drawing, "one of the inputs");
  }
}

TEST_CASE("a companion replaces only what Kiln wrote, and a replaced file keeps its mode") {
  const TempDir dir;
  const std::vector<std::string> compile = {"compile", Demo("model.onnx"), "--external-weights", "-o", dir / "net.cpp"};
  for (const char* name : {"net.h", "net.params"}) {
    ExpectRefusedAndWhole(compile, dir.WriteText(name, "// Mine.\n"), "Kiln did not write");
    CHECK(dir.List() == std::vector<std::string>{name});
    fs::remove(dir.Native(name));
  }
  Succeeds(compile);
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(dir.Native("net.params"), kPrivate);
  const fs::perms before = fs::status(dir.Native("net.params")).permissions();  // Windows keeps only one bit.
  Succeeds(compile);
  CHECK(fs::status(dir.Native("net.params")).permissions() == before);
}

TEST_CASE("results for a folder are named by file, and replace all of an earlier run's") {
  const TempDir dir;
  const std::string model = TwoOutputs(dir);
  const std::string a = dir.Write("in/a.npy", ToNpy(Floats({1, 2}, {1, 2})));
  const std::string b = dir.Write("in/b.npy", ToNpy(Floats({1, 2}, {3, 4})));
  dir.WriteText("in/notes.txt", "");
  const Result printed = Succeeds({"run", model, dir / "in"});
  CHECK_THAT(printed.out, Contains(a) && Contains(b));
  CHECK_THAT(printed.err, Contains("skipped 1"));
  CHECK_THAT(Succeeds({"compare", model, model, dir / "in"}).err, Contains("skipped 1"));
  const std::string lines = Succeeds({"run", model, dir / "in", "--json"}).out;
  CHECK(Json::parse(lines.substr(0, lines.find('\n')))["file"] == a);

  Succeeds({"run", model, dir / "in", "-o", dir / "out"});
  CHECK(Text(dir / "out/output_files.txt") == a + "\n" + b + "\n");
  Succeeds({"run", model, "--output", "y", a, "-o", dir / "out"});
  CHECK(std::distance(fs::directory_iterator(dir.Native("out")), {}) == 1);
  ExpectRefusedAndWhole({"run", model, "--output", "y", a, "-o", dir / "out"},
                        dir.WriteText("out/output_1.npy", "mine"), "not from Kiln");
}

TEST_CASE("dumps replace those of an earlier compile, and nothing else") {
  const TempDir dir;
  dir.WriteText("dumps/99-old.dot", "digraph {}");
  dir.WriteText("dumps/99-old.txt", "");
  dir.WriteText("dumps/98-mine.txt", "");
  Succeeds({"compile", TwoOutputs(dir), "--dump-ir", dir / "dumps", "-o", dir / "net.kiln"});
  CHECK_FALSE(fs::exists(dir.Native("dumps/99-old.txt")));
  CHECK(fs::exists(dir.Native("dumps/98-mine.txt")));
}

TEST_CASE("a stage file holds no absolute path, and moves with its project") {
  const TempDir dir;
  fs::create_directories(dir.Native("project/stages"));
  fs::copy(NativePath(Demo("calibration")), dir.Native("project/photos"), fs::copy_options::recursive);
  const auto compile = [&](std::vector<std::string> more) {
    more.insert(more.begin(),
                {"compile", Demo("model.onnx"), "--normalize", "0to1", "--calibration", dir / "project/photos"});
    Succeeds(more);
  };
  compile({"-o", dir / "direct.kiln"});
  compile({"--stop-after", "parsed", "-o", dir / "project/stages/parsed.json"});
  CHECK(Json::parse(Text(dir / "project/stages/parsed.json"))["options"]["calibration"] == Json{"../photos"});
  fs::rename(dir.Native("project"), dir.Native("moved"));
  Succeeds({"compile", dir / "moved/stages/parsed.json", "-o", dir / "onward.kiln"});
  CHECK(Text(dir / "onward.kiln") == Text(dir / "direct.kiln"));
}

}  // namespace kiln::test

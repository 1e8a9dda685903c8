// The kiln command, run as a user would.
#include "command.h"

#include "kiln/base/file.h"
#include "support.h"
#include "zoo.h"

namespace kiln::test {

using Catch::Contains;

TEST_CASE("the demo model gives PyTorch's results on the CPU, and nearly so on the K210") {
  const Json pytorch = Json::parse(Text(Demo("pytorch_results.json")));
  const bool k210 = GENERATE(false, true);
  const TempDir dir;
  const std::string net = dir / (k210 ? "net.kmodel" : "net.kiln");
  std::vector<std::string> compile = {"compile", Demo("model.onnx"), "-o", net, "--mean", "0", "--std", "255"};
  if (k210) compile.insert(compile.end(), {"--calibration", Demo("calibration")});

  const Result compiled = Succeeds(compile);
  CHECK_THAT(compiled.err, Contains("parsed") && Contains("optimized") && Contains("adapted") && Contains("generated"));
  CHECK_THAT(compiled.out, Contains("/stem/stem.0/Conv") && Contains("lower bound"));
  if (k210) {
    CHECK_THAT(compiled.err, Contains("calibrating 50/50") && Contains("quantized"));
    CHECK_THAT(compiled.out, Catch::Matches(R"([\s\S]*kpu +conv2d +1x1x28x28 +1x16x28x28[\s\S]*)"));
  }

  const std::string image = Demo(pytorch["example"]["image"]);
  Succeeds({"run", net, image, "-o", dir / "new/out"});
  ExpectClose(Must(ReadNpy(dir / "new/out/output_0.npy")), Floats({1, 10}, pytorch["example"]["logits"]),
              k210 ? 0.03 : 1e-5);
  CHECK_THAT(Succeeds({"run", net, image}).out, Contains("largest:\n      0  "));

  const double top1 = Ask({"eval", net, "--data", Demo("test")})["top1"];
  CHECK(top1 == Approx(pytorch["top1_of_test_folder"].get<double>()).margin(k210 ? 0.0101 : 0));
  CHECK(Ask({"info", net})["target"] == (k210 ? "k210" : "cpu"));
  const Json bench = Ask({"bench", net, "--threads", "1"});
  CHECK(bench["median_us"] > 0);
  CHECK(bench["simulated"] == k210);
}

TEST_CASE("stacked samples give stacked outputs, and can be evaluated against a file of labels") {
  const TempDir dir;
  const std::string samples = dir.Write("x.npy", ToNpy(Random({.shape = {4, 1, 28, 28}})));
  Succeeds({"run", Demo("model.onnx"), samples, "-o", dir / "stacked"});
  Succeeds({"run", Demo("model.onnx"), "--input-shape", "image=4x1x28x28", samples, "-o", dir / "batched"});
  const Tensor scores = Must(ReadNpy(dir / "stacked/output_0.npy"));
  REQUIRE(scores.shape() == Shape{4, 10});
  ExpectClose(scores, Must(ReadNpy(dir / "batched/output_0.npy")), 1e-5);

  std::vector<int64_t> labels;
  for (size_t i = 0; i < 4; ++i) {
    const std::span<const float> row = scores.values<float>().subspan(10 * i, 10);
    labels.push_back((i < 3 ? std::ranges::max_element(row) : std::ranges::min_element(row)) - row.begin() - 1);
  }
  const std::string labels_file = dir.Write("y.npy", ToNpy(Tensor::Of({4}, labels)));
  CHECK(Ask({"eval", Demo("model.onnx"), "--data", samples, "--labels", labels_file, "--label-offset", "1"})["top1"] ==
        0.75);
  CHECK_THAT(Kiln({"eval", Demo("model.onnx"), "--data", samples}).err, Contains("--labels"));
}

TEST_CASE("a missing, truncated or unsupported model is named, exits with 1 and writes nothing") {
  const TempDir dir;
  const std::string model = Text(Demo("model.onnx"));
  // Field 4 of a node is its operator, and the new names have the same lengths.
  const std::string unsupported = absl::StrReplaceAll(model, {{"\"\x03"
                                                               "Add",
                                                               "\"\x03"
                                                               "Foo"},
                                                              {"\"\x04Gemm", "\"\x04Quux"}});
  const std::map<std::string, std::vector<std::string>> cases = {
      {dir / "absent.onnx", {"cannot read"}},
      {dir.Write("empty.onnx", {}), {"empty"}},
      {dir.Write("cut.onnx", AsBytes(model.substr(0, model.size() / 2))), {"truncated"}},
      {dir.Write("odd.onnx", AsBytes(unsupported)),
       {"'/block1/Add' (Foo", "'/block2/Add' (Foo", "'/classes/Gemm' (Quux"}},
  };
  const std::string earlier = dir.Write("earlier.kmodel", AsBytes(std::string("keep")));
  const std::vector<std::string> before = dir.List();
  for (const auto& [path, parts] : cases) {
    for (const std::string& output : {dir / "new.kiln", earlier}) {
      const Result result = Kiln({"compile", path, "-o", output});
      CHECK(result.status == 1);
      CHECK(result.out.empty());
      CHECK_THAT(result.err, Contains(path));
      for (const std::string& part : parts) CHECK_THAT(result.err, Contains(part));
    }
  }
  CHECK(dir.List() == before);
  CHECK(Text(earlier) == "keep");
}

TEST_CASE("bad usage exits with 2") {
  const TempDir dir;
  const std::string model = dir.Write("model.bin", Must(ReadFile(Demo("model.onnx"))));
  Succeeds({"compile", model, "-o", dir / "net.kiln"});
  for (const std::vector<std::string>& arguments : std::vector<std::vector<std::string>>{
           {},
           {"explode"},
           {"compile", model},
           {"compile", model, "-o", dir / "net.txt"},
           {"compile", model, "-o", model, "--target", "cpu"},
           {"compile", model, "-o", dir / "x.kiln", "--mean", "grey"},
           {"compile", model, "-o", dir / "x.kiln", "--unknown"},
           {"run", model},
           {"info", dir / "net.kiln", "--bgr"},
       }) {
    const Result result = Kiln(arguments);
    INFO(Catch::Detail::stringify(arguments));
    CHECK(result.status == 2);
    CHECK_FALSE(result.err.empty());
  }
  CHECK(dir.List() == std::vector<std::string>{"model.bin", "net.kiln"});
}

TEST_CASE("help and targets come from the registries") {
  CHECK_THAT(Succeeds({"compile", "--help"}).out, Contains("--normalize") && Contains("--strip"));
  CHECK_THAT(Succeeds({"targets"}).out, Contains("kmodel-v4 (.kmodel)") && Contains("maps with a batch of 1"));
}

TEST_CASE("zoo models give their reference outputs through the command", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  for (const ZooCase& c : ZooCases(*data)) {
    INFO(c.input);
    const TempDir dir;
    Succeeds({"compile", c.model, "-o", dir / "net.kiln"});
    Succeeds({"run", dir / "net.kiln", c.input, "-o", dir / ""});
    std::vector<Tensor> outputs(c.expected.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = Must(ReadNpy(dir / Formatted("output_%d.npy", i)));
    c.Check(outputs);
  }
}

TEST_CASE("already quantised classifiers run as integers and keep their top-1 to within a point", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const std::string name = GENERATE("mlperf_resnet8_int8", "mlperf_kws_int8", "mlperf_kws_hybrid");
  INFO(name);
  const std::string folder = Formatted("%s/zoo/%s/", *data, name);
  std::vector<std::string> eval = {"eval", folder + "model.tflite", "--data"};
  if (name.starts_with("mlperf_kws")) {
    eval.insert(eval.end(), {*data + "/data/kws/eval.npy", "--labels", *data + "/data/kws/eval_labels.npy"});
  } else {
    eval.insert(eval.end(), {*data + "/data/cifar10/eval", "--mean", "0", "--std", "1"});
  }
  const double published = Json::parse(Text(folder + "model.json"))["accuracy"]["top1"];
  CHECK(Ask(eval)["top1"].get<double>() == Approx(published).margin(0.01));
  CHECK(Ask({"info", folder + "model.tflite"})["bits"] == (name.ends_with("int8") ? 8 : 32));
}

TEST_CASE("a model can be cut at named tensors") {
  const Json info = Ask({"info", Demo("model.onnx"), "--output", "/stem/stem.0/Conv_output_0", "--output", "logits"});
  CHECK(info["outputs"][0]["shape"] == Json{1, 16, 28, 28});
  CHECK(info["outputs"][1]["name"] == "logits");
  CHECK_THAT(Kiln({"info", Demo("model.onnx"), "--output", "absent"}).err, Contains("'absent'"));
}

TEST_CASE("the generated pages of the manual are current") {
  for (const auto& [command, page] :
       {std::pair{"operators", "operators.md"}, {"options", "options.md"}, {"schema", "config.schema.json"}}) {
    INFO(Formatted("To bring it up to date: kiln %s > docs/%s", command, page));
    CHECK(Succeeds({command}).out == Text(Formatted("%s/%s", KILN_DOCS_DIR, page)));
  }
}

TEST_CASE("both ResNets keep their top-1 to within a point on the simulated K210", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const auto [name, file, mean, deviation] = GENERATE(table<std::string, std::string, std::string, std::string>(
      {{"mlperf_resnet8_f32", "model.tflite", "0", "1"},
       {"resnet20_cifar10_f32", "model.onnx", "123.675,116.28,103.53", "58.395,57.12,57.375"}}));
  const std::string folder = Formatted("%s/zoo/%s/", *data, name);
  const double float_top1 = Json::parse(Text(folder + "model.json"))["accuracy"]["top1"];
  const std::string images = *data + "/data/cifar10/";
  CHECK(Ask({"eval", folder + file, "--mean", mean, "--std", deviation, "--data", images + "eval"})["top1"] ==
        float_top1);

  const TempDir dir;
  Succeeds({"compile", folder + file, "--mean", mean, "--std", deviation, "--calibration", images + "calib", "-o",
            dir / "net.kmodel"});
  const double top1 = Ask({"eval", dir / "net.kmodel", "--data", images + "eval"})["top1"];
  CHECK(top1 == Approx(float_top1).margin(0.01));
  for (const Json info = Ask({"info", dir / "net.kmodel"}); const Json& step : info["steps"]) {
    if (step["op"] == "conv2d") CHECK(step["device"] == "kpu");
  }
}

TEST_CASE("class names may be numbered in any order, or hold commas") {
  const TempDir dir;
  TestGraph g;
  g.Out(g.Add(Softmax{1}, {g.In({1, 3})}));
  Must(WriteFile(dir / "net.json", Must(Compile(std::move(g.graph), {.stop_after = Stage::kParsed})).bytes));
  Must(WriteFile(dir / "x.npy", ToNpy(Floats({1, 3}, {0, 1, 0}))));
  const std::string names = dir.Write("names.txt", AsBytes(std::string("2 emu\n0 dog\n1 tabby, tabby cat\n")));
  CHECK(Ask({"run", dir / "net.json", dir / "x.npy", "--labels", names})["outputs"][0]["label"] == "tabby, tabby cat");

  const Json config = {{"class-names", {"a, b", "c", "d", "e", "f", "g", "h", "i", "j", "k"}},
                       {"input-shape", {"2", "1", "28", "28"}}};
  const std::string file = dir.Write("config.json", AsBytes(config.dump()));
  const Json read = Json::parse(Succeeds({"config", Demo("model.onnx"), "--config", file}).out);
  CHECK(read["class-names"] == config["class-names"]);
  CHECK(read["input-shape"] == Json::array({"2x1x28x28"}));
}

TEST_CASE("eval reads the class of a model that also gives its probabilities") {
  const TempDir dir;
  TestGraph g;
  Value* const scores = g.In({1, 3});
  g.Out(g.Add(TopIndices{1, 1}, {scores}));
  g.Out(g.Add(Softmax{1}, {scores}));
  Must(WriteFile(dir / "net.kiln", Must(Compile(std::move(g.graph))).bytes));
  Must(WriteFile(dir / "x.npy", ToNpy(Floats({2, 3}, {0, 1, 0, 0, 0, 1}))));
  Must(WriteFile(dir / "y.npy", ToNpy(Tensor::Of<int64_t>({2}, {1, 0}))));
  CHECK(Ask({"eval", dir / "net.kiln", "--data", dir / "x.npy", "--labels", dir / "y.npy"})["top1"] == 0.5);
}

TEST_CASE("eval compares with a reference, which takes the pictures as the compiled file does") {
  const TempDir dir;
  const std::string net = dir / "net.kiln";
  const std::vector<std::string> pictures = {"--normalize", "n1to1", "--fit", "crop:0.8"};
  const auto with = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.end(), pictures.begin(), pictures.end());
    return arguments;
  };
  Succeeds(with({"compile", Demo("model.onnx"), "-o", net}));
  CHECK(Ask({"info", net})["inputs"][0]["fit"] == "crop:0.8");
  const Json same = Ask({"eval", net, "--data", Demo("test"), "--reference", Demo("model.onnx")});
  CHECK(same["agreement"] == 1);
  CHECK(same["outputs"][0]["cosine"] == 1);
  CHECK(same["top1"] == Ask(with({"eval", Demo("model.onnx"), "--data", Demo("test")}))["top1"]);
  const Json other =
      Ask({"eval", net, "--data", Demo("test"), "--reference", Demo("model.onnx"), "--normalize", "0to1"});
  CHECK(other["agreement"] < 0.9);

  const Result compiled = Succeeds(with({"compile", Demo("model.onnx"), "-o", net, "--calibration", Demo("calibration"),
                                         "--report", dir / "report.json"}));
  CHECK_THAT(compiled.out, Contains("cosine") && Contains("worst layer"));
  const Json report = Json::parse(Text(dir / "report.json"))["quantization"];
  const Json measured = Ask({"eval", net, "--data", Demo("calibration"), "--reference", Demo("model.onnx")});
  CHECK(measured["cosine"] < 1);
  CHECK(report["held_out_loss"].get<double>() < 0.1);
  CHECK(Ask({"info", net})["quantization"]["outputs"] == report["outputs"]);

  Succeeds(
      with({"compile", Demo("model.onnx"), "-o", net, "--calibration", Demo("calibration"), "--skip-method", "check"}));
  CHECK(Ask({"eval", net, "--data", Demo("calibration"), "--reference", Demo("model.onnx")})["cosine"].get<double>() ==
        Approx(Ask({"info", net})["quantization"]["outputs"][0]["cosine"].get<double>()).margin(1e-6));
}

TEST_CASE("a mean and std in the units of 0 to 1 are refused") {
  const Result refused = Kiln({"info", Demo("model.onnx"), "--mean", "0.286", "--std", "0.353"});
  CHECK(refused.status == 2);
  CHECK_THAT(refused.err, Contains("multiply both by 255"));
  CHECK(Succeeds({"info", Demo("model.onnx"), "--mean", "0", "--std", "1"}).err.empty());
}

}  // namespace kiln::test

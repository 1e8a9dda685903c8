#include "kiln/base/file.h"
#include "kiln/ir/evaluate.h"
#include "support.h"

namespace kiln::test {

TEST_CASE("options are parsed from text, and a wrong value changes nothing") {
  CompileOptions options;
  Must(options.Set("mean", "1, 2.5,-3"));
  Must(options.Set("input-shape", "1x3x8x8"));
  Must(options.Set("input-shape", "a=b:0=2,4"));
  Must(options.Set("strip", "true"));
  Must(options.Set("strip", "false"));
  ExpectError(options.Set("mean", "4,nan"), {"--mean", "'4,nan'"});
  ExpectError(options.Set("input-shape", "1x0"), {"--input-shape", "1x3x224x224"});
  ExpectError(options.Set("bgr", "maybe"), {"true or false"});
  ExpectError(options.Set("colour", "red"), {"no option 'colour'"});
  CHECK(options.mean == std::vector<float>{1, 2.5, -3});
  CHECK(options.input_shapes == std::map<std::string, Shape>{{"", {1, 3, 8, 8}}, {"a=b:0", {2, 4}}});
  CHECK(options.target_options.empty());
}

TEST_CASE("the output's suffix chooses the target, unless that contradicts a choice") {
  const auto compile = [](const std::string& name, CompileOptions options = {}) {
    TestGraph g;
    g.Out(g.Relu(g.In({1, 4})));
    options.output_name = name;
    return Compile(std::move(g.graph), options);
  };
  CHECK(Must(compile("dir.kiln/NET.KMODEL")).info.target == "k210");
  CHECK(Must(compile("net.bin", {.target = "k210"})).info.target == "k210");
  ExpectError(compile("net.bin"), {".kiln (cpu)", ".kmodel (k210)"});
  ExpectError(compile("net.kiln", {.target = "k210"}), {"must end in .kmodel"});
  ExpectError(compile("net.kmodel", {.format = "kmodel-v9"}), {"'kmodel-v9'", "kmodel-v4"});
  ExpectError(compile("net.kiln", {.target = "gpu"}), {"'gpu'", "cpu, k210"});
  ExpectError(compile("net.json"), {"--stop-after"});
  ExpectError(compile("net.kiln", {.stop_after = Stage::kParsed}), {"must end in .json"});
}

TEST_CASE("options that do not fit together, or do not fit the model, are refused") {
  const auto compile = [](const CompileOptions& options) { return CompileFile(Demo("model.onnx"), options); };
  ExpectError(compile({.mean = {1}, .normalize = "0to1"}), {"either"});
  ExpectError(compile({.normalize = "unit"}), {"'unit'", "imagenet"});
  ExpectError(compile({.deviation = {0}}), {"zero"});
  ExpectError(compile({.target_options = {{"strip", "true"}}}), {"--strip", "cpu"});
  ExpectError(compile({.normalize = "imagenet"}), {"model.onnx", "'image'", "3 channels", "has 1"});
  ExpectError(compile({.bgr = true}), {"--bgr"});
  ExpectError(compile({.target = "k210", .calibration = {Demo("calibration")}}), {".png", "--normalize"});
}

TEST_CASE("normalisation and BGR are compiled in") {
  const auto run = [](const CompileOptions& options, const Tensor& pixel) {
    TestGraph g;
    g.Out(g.In({1, 1, 1, 3}, Layout::kNhwc));
    return RunFile(Must(Compile(std::move(g.graph), options)).bytes, {&pixel, 1})[0];
  };
  const auto expect = [&](const CompileOptions& options, const std::vector<float>& values) {
    ExpectClose(run(options, Tensor::Of<uint8_t>({1, 1, 1, 3}, {255, 51, 0})), Floats({1, 1, 1, 3}, values), 1e-6);
  };
  expect({.normalize = "0to1"}, {1, 0.2, 0});
  expect({.normalize = "n1to1"}, {1, -0.6, -1});
  expect({.normalize = "imagenet"}, {(1 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, -0.406 / 0.225});
  expect({.normalize = "imagenet", .bgr = true}, {-0.406 / 0.225, (0.2 - 0.456) / 0.224, (1 - 0.485) / 0.229});
  expect({.mean = {10, 1, 5}, .bgr = true}, {-10, 50, 250});
  CHECK(run({.bgr = true}, Floats({1, 1, 1, 3}, {1, 2, 3})) == Floats({1, 1, 1, 3}, {3, 2, 1}));
}

TEST_CASE("mean and std say how a pixel becomes the real value of an integer input") {
  const auto run = [](const TensorType& type) {
    TestGraph g;
    g.Out(Must(g.graph.AddInput("x", type, Layout::kNhwc)));
    const Artifact artifact = Must(Compile(std::move(g.graph), {.mean = {100}, .deviation = {2}}));
    return ToVector(RunFile(artifact.bytes, std::vector{Tensor::Of<uint8_t>({1, 1, 1, 3}, {0, 106, 254})})[0]);
  };
  CHECK(run({DType::kInt8, {1, 1, 1, 3}}) == std::vector<float>{-50, 3, 77});
  CHECK(run({DType::kInt8, {1, 1, 1, 3}, Quantization::PerTensor(0.5, 0)}) == std::vector<float>{-50, 3, 63.5});
}

TEST_CASE("a compile reports each stage and sample, dumps each pass, and gives the same bytes every time") {
  const TempDir dir;
  CompileOptions options{.target = "k210", .normalize = "0to1", .calibration = {Demo("calibration")}};
  std::string stages;
  size_t samples = 0;
  const CompileHooks hooks{
      .on_stage = [&](Stage stage) { stages += Formatted("%s ", Name(stage)); },
      .on_calibration = [&](size_t done, size_t total) { samples += done == samples + 1 && total == 50 ? 1 : 0; }};
  const Artifact first = Must(CompileFile(Demo("model.onnx"), options, hooks));
  CHECK(stages == "parsed optimized quantized adapted generated ");
  CHECK(samples == 50);

  options.dump_directory = dir / "dump";
  CHECK(Must(CompileFile(Demo("model.onnx"), options)).bytes == first.bytes);
  CHECK(AsText(Must(ReadFile(dir / "dump/01-optimize.dot"))).starts_with("digraph"));
}

TEST_CASE("the graph keeps its meaning through every pass of either target") {
  const std::string target = GENERATE("cpu", "k210");
  const bool quantized = target == "k210";
  const std::vector pixels = {
      Quantize(Random({.shape = {1, 1, 28, 28}}, 255), {DType::kUInt8, {1, 1, 28, 28}, Quantization::PerTensor(1, 0)})};
  CompileHooks hooks = quantized ? CalibrateOn({pixels}) : CompileHooks{};
  std::vector<Tensor> previous;
  hooks.on_pass = [&](const Pass& pass, const Graph& graph, std::chrono::nanoseconds) {
    INFO(pass.name);
    const std::vector<Tensor> outputs = Must(Evaluate(graph, pixels));
    // From lowering on, the graph does the KPU's own integer arithmetic.
    const double tolerance = pass.name == "quantize" ? 0.05 : pass.name == "k210-lower-to-kpu" ? 0.01 : 1e-5;
    if (!previous.empty()) ExpectClose(outputs, previous, tolerance);
    previous = outputs;
  };
  const Artifact artifact = Must(CompileFile(
      Demo("model.onnx"), {.target = target, .normalize = "0to1", .quantization = {.check = false}}, hooks));
  ExpectClose(RunFile(artifact.bytes, pixels), previous, 1e-5);
}

}  // namespace kiln::test

// The ways in which quantisation goes wrong for users, each through a whole compile.
#include <nlohmann/json.hpp>

#include "kiln/base/similarity.h"
#include "kiln/driver/report.h"
#include "quantize/quantize_on.h"

namespace kiln::test {
namespace {

using Catch::Contains;
using SampleList = std::vector<std::vector<Tensor>>;

SampleList RandomSamples(const Graph& graph, size_t count) {
  SampleList samples(count);
  std::ranges::generate(samples, [&] { return RandomInputs(graph); });
  return samples;
}

struct Compiled {
  Compiled(const Graph& graph, const CompileOptions& options, const SampleList& samples) {
    CompileHooks hooks = CalibrateOn(samples);
    hooks.on_diagnostic = [&](const Diagnostic& told) {
      (told.severity == Diagnostic::Severity::kNote ? notes : warnings) += told.message + "\n";
    };
    artifact = Must(Compile(graph.Clone(), options, hooks));
    report = artifact.quantization.value_or(QuantizationReport{});
  }

  // Of the first output, against the reference evaluator.
  Similarity On(const Graph& graph, const SampleList& samples) const {
    Similarity total;
    for (const std::vector<Tensor>& sample : samples) {
      total += Similarity::Of(ToVector(RunFile(artifact.bytes, sample)[0]), ToVector(Must(Evaluate(graph, sample))[0]));
    }
    return total;
  }

  double SnrOf(const std::string& name) const {
    const auto layer = std::ranges::find(report.layers, name, &QuantizationReport::Layer::name);
    REQUIRE(layer != report.layers.end());
    return layer->snr_db;
  }

  Artifact artifact;
  QuantizationReport report;
  std::string notes, warnings;
};

Value* Pointwise(TestGraph& g, Value* map, const std::vector<float>& weights, const std::vector<float>& bias,
                 const std::string& name) {
  const int64_t outputs = std::ssize(bias);
  return g.Add(Conv2D{},
               {map, g.Const(Floats({outputs, map->shape()[1], 1, 1}, weights)), g.Const(Floats({outputs}, bias))},
               name);
}

// A tiny signal rides on a huge one through "carry", and "recover" takes the difference. No scale can hold both.
Graph FragileGraph() {
  TestGraph g;
  Value* x = g.In({1, 2, 8, 8}, Layout::kNchw);
  Value* carried = Pointwise(g, g.Conv(x, 2, Same(3), "first"), {300, 1, 300, 0}, {0, 0}, "carry");
  g.Out(g.Conv(Pointwise(g, carried, {1, -1, -1, 1}, {0, 0}, "recover"), 4, Same(3), "last"), Layout::kNchw);
  return std::move(g.graph);
}

}  // namespace

TEST_CASE("uneven channels are rebalanced, and stay on the accelerator") {
  const std::string target = GENERATE("cpu", "k210");
  TestGraph g;
  std::vector<float> depthwise = ToVector(Random({.shape = {72}}, 0.05F));
  std::vector<float> mix = ToVector(Random({.shape = {64}}));
  for (size_t i = 0; i < 9; ++i) depthwise[i] *= 1000;
  for (size_t i = 0; i < 8; ++i) mix[8 * i] /= 1000;
  Value* uneven =
      g.Add(Same(3, 1, 8), {g.In({1, 8, 8, 8}), g.Const(Floats({8, 1, 3, 3}, depthwise)), g.Const(Floats({8}, {}))});
  g.Out(Pointwise(g, g.Relu(uneven), mix, std::vector<float>(8), "mix"));
  const SampleList samples = RandomSamples(g.graph, 32);
  const SampleList others = RandomSamples(g.graph, 8);

  const Compiled compiled(g.graph, {.target = target}, samples);
  CHECK(compiled.On(g.graph, others).snr_db() > 30);
  CHECK(compiled.warnings.empty());
  CHECK(compiled.report.float_layers.empty());
  for (const StepInfo& step : compiled.artifact.info.steps)
    CHECK((step.macs == 0 || step.device == (target == "cpu" ? "cpu" : "kpu")));
  CHECK(Compiled(g.graph, {.target = target, .quantization = {.equalize = false, .check = false}}, samples)
            .On(g.graph, others)
            .snr_db() < 15);
}

TEST_CASE("a dead filter keeps its bias, and a constant tensor its value") {
  const std::string target = GENERATE("cpu", "k210");
  const float tiny = GENERATE(1e-20F, 1e-12F, 1e-42F, 0.0F);
  const float live = GENERATE(1.0F, 0.0F);
  const bool ends_there = GENERATE(true, false);
  CAPTURE(target, tiny, live, ends_there);
  TestGraph g;
  Value* dead = Pointwise(g, g.In({1, 2, 4, 4}), {tiny, -tiny, live, tiny}, {-1.2F, 0}, "dead");
  g.Out(ends_there ? dead : Pointwise(g, dead, {1, 0, 1, 1}, {0, 0}, "reader"));
  for (const SampleList& samples : {RandomSamples(g.graph, 4), SampleList{{Floats({1, 2, 4, 4}, {})}}}) {
    const Tensor output = RunFile(
        Compiled(g.graph, {.target = target, .quantization = {.check = false}}, samples).artifact.bytes, samples[0])[0];
    CHECK(ToVector(output)[0] == Approx(-1.2).margin(0.02));
    ExpectClose(output, Must(Evaluate(g.graph, samples[0]))[0], 0.02);
  }
}

TEST_CASE("adding a branch that calibration saw only as zeros keeps the other branch") {
  const std::string target = GENERATE("cpu", "k210");
  const float gain = GENERATE(0.01F, 0.2F, 100.0F);
  CAPTURE(target, gain);
  TestGraph g;
  Value* input = g.In({1, 2, 4, 4});
  Value* dead = g.Add(Clamp{Range::Relu()}, {Pointwise(g, input, {1, 0, 0, 1}, {-5, -5}, "dead")});
  Value* live = g.Add(Unary{Unary::Kind::kTanh}, {input});
  g.Out(g.Sum(Pointwise(g, g.Sum(live, live), {gain, 0, 0, gain}, {0, 0}, "live"), dead));
  const SampleList samples = RandomSamples(g.graph, 4);
  const Tensor output = RunFile(Compiled(g.graph, {.target = target}, samples).artifact.bytes, samples[0])[0];
  const std::vector<float> expected = ToVector(Must(Evaluate(g.graph, samples[0]))[0]);
  CHECK_THAT(ToVector(output), Catch::Matchers::Approx(expected).margin(0.05 * gain));
}

TEST_CASE("a sigmoid behind a small factor does not coarsen a tensor for its other readers") {
  TestGraph g;
  Value* x = g.Conv(g.In({1, 4, 8, 8}), 4, Same(3));
  g.Out(g.Add(Unary{Unary::Kind::kSigmoid},
              {g.Add(Binary{Binary::Kind::kMul}, {x, g.Const(Floats({1, 1, 1, 1}, {1e-3F}))})}));
  g.Out(x);
  const SampleList samples = RandomSamples(g.graph, 4);
  const Compiled compiled(g.graph, {.quantization = {.check = false}}, samples);
  const Tensor expected = Must(Evaluate(g.graph, samples[0]))[1];
  // Three bits fewer leave 32 levels for both signs.
  const float largest = std::abs(std::ranges::max(ToVector(expected), {}, [](float value) { return std::abs(value); }));
  CHECK_THAT(ToVector(RunFile(compiled.artifact.bytes, samples[0])[1]),
             Catch::Matchers::Approx(ToVector(expected)).margin(largest / 16));
}

TEST_CASE("KL calibration on flat pictures clips neither the pixels nor what measures worse") {
  const std::string target = GENERATE("cpu", "k210");
  const std::string normalize = GENERATE("0to1", "n1to1", "imagenet");
  TestGraph g;
  g.Out(g.Conv(g.Relu(g.Conv(g.In({1, 3, 8, 8}, Layout::kNchw), 8, Same(3))), 4, Same(3)), Layout::kNchw);
  SampleList flat;
  for (size_t i = 0; i < 16; ++i) {
    std::vector<uint8_t> pixels(192, 120);
    pixels[11 * i] = RandomInt(0, 255);
    flat.push_back({Tensor::Of({1, 3, 8, 8}, pixels)});
  }
  const auto compile = [&](RangeMethod method) {
    return Compiled(
        g.graph, {.target = target, .normalize = normalize, .quantization = {.ranges = method, .check = false}}, flat);
  };
  CHECK(compile(RangeMethod::kKl).report.outputs[0].error <=
        1.05 * compile(RangeMethod::kMinMax).report.outputs[0].error);

  // The samples hold neither black nor white. The output's range covers them through its other channels.
  TestGraph copy;
  copy.Out(Pointwise(copy, copy.In({1, 3, 8, 8}, Layout::kNchw), {1, 0, 0, 0, 0, 0, 0, 0, 0}, {0, 3, -3}, "copy"),
           Layout::kNchw);
  const CompileOptions options{
      .target = target,
      .normalize = normalize,
      .quantization = {.ranges = RangeMethod::kKl, .output_channel_ranges = false, .check = false}};
  const Artifact quantized =
      Compiled(copy.graph, options, {{Tensor::Of({1, 3, 8, 8}, std::vector<uint8_t>(192, 120))}}).artifact;
  const std::vector extremes = {Tensor::Of<uint8_t>({1, 3, 8, 8}, {255, 0})};
  ExpectClose(RunFile(quantized.bytes, extremes),
              RunFile(Must(Compile(copy.graph.Clone(), {.normalize = normalize})).bytes, extremes), 0.01);
}

TEST_CASE("a quantised convolution reads pixels exactly, with the right borders") {
  const std::string normalize = GENERATE("0to1", "n1to1", "imagenet");
  const bool nhwc = GENERATE(false, true);
  TestGraph g;
  Value* image =
      nhwc ? g.Add(Transpose{NhwcToNchw()}, {g.In({1, 6, 6, 3}, Layout::kNhwc)}) : g.In({1, 3, 6, 6}, Layout::kNchw);
  const auto quarter = [&](int64_t y, int64_t x) {
    return g.Add(Slice{{0, 0, y, x}, {1, 1, 2, 2}, {1, 3, 3, 3}}, {image});
  };
  g.Out(g.Conv(g.Add(Concat{1}, {quarter(0, 0), quarter(1, 1)}), 4, Same(3)));
  const std::vector pixels = {Random({DType::kUInt8, g.graph.inputs()[0]->result()->shape()})};
  // Nine results for each channel set ranges that no other picture fits, so the check would keep the layer in float.
  const CompileOptions options{.normalize = normalize, .bgr = GENERATE(false, true), .quantization = {.check = false}};

  const Artifact artifact = Compiled(g.graph, options, {pixels}).artifact;
  CHECK_THAT(StepsOf(artifact.info), !Contains("normalize"));
  ExpectClose(RunFile(artifact.bytes, pixels), RunFile(Must(Compile(g.graph.Clone(), options)).bytes, pixels), 0.015);
}

TEST_CASE("the bytes are the same whatever the number of threads or the order of samples") {
  const std::string target = GENERATE("cpu", "k210");
  TestGraph g;
  g.Out(g.Conv(g.Relu(UnevenConv(g, g.In({1, 4, 8, 8}), 8, Same(3), 0.7F)), 4, Same(3)));
  SampleList samples = RandomSamples(g.graph, 150);  // More than are kept in memory.
  const Artifact first = Compiled(g.graph, {.target = target, .jobs = 1}, samples).artifact;
  std::ranges::reverse(samples);
  const Artifact second = Compiled(g.graph, {.target = target, .jobs = 7}, samples).artifact;
  CHECK(first.bytes == second.bytes);
  CHECK(ReportJson(first) == ReportJson(second));
}

TEST_CASE("branches a hundredfold apart survive a concat, and without equalisation the report shows which is lost") {
  const std::string target = GENERATE("cpu", "k210");
  TestGraph g;
  Value* x = g.In({1, 2, 8, 8});
  Value* joined = g.Add(Concat{1}, {Pointwise(g, x, {100, 0}, {0}, "large"), g.Conv(x, 1, Same(3), "small")});
  g.Out(Pointwise(g, joined, {0.01F, 1}, {0}, "sum"));
  const SampleList samples = RandomSamples(g.graph, 64);

  CHECK(Compiled(g.graph, {.target = target}, samples).On(g.graph, samples).snr_db() > 30);
  const Compiled plain(g.graph, {.target = target, .quantization = {.equalize = false, .check = false}}, samples);
  CHECK(plain.SnrOf("large") > 40);
  CHECK(plain.SnrOf("small") < 15);
}

TEST_CASE("each channel of an output has a range of its own") {
  const std::string target = GENERATE("cpu", "k210");
  TestGraph g;
  g.Out(g.Add(Transpose{NchwToNhwc()}, {Pointwise(g, g.In({1, 1, 8, 8}), {100, 1}, {0, 1}, "head")}));
  const SampleList samples = RandomSamples(g.graph, 4);
  const std::vector<float> got =
      ToVector(RunFile(Compiled(g.graph, {.target = target}, samples).artifact.bytes, samples[0])[0]);
  const std::vector<float> input = ToVector(samples[0][0]);
  for (size_t i = 0; i < input.size(); ++i) REQUIRE(got[2 * i + 1] == Approx(input[i] + 1).margin(0.015));
}

TEST_CASE("no calibration sample saturates, whichever are held out") {
  TestGraph g;
  g.Out(Pointwise(g, g.In({1, 1, 8, 8}), {1}, {0}, "copy"));
  for (size_t extreme = 0; extreme < 20; ++extreme) {
    SampleList samples = RandomSamples(g.graph, 20);
    samples[extreme][0].mutable_values<float>()[0] = 1.2F;
    CHECK(ToVector(RunFile(Compiled(g.graph, {}, samples).artifact.bytes, samples[extreme])[0])[0] ==
          Approx(1.2).margin(0.02));
  }
}

TEST_CASE("an outlier among the samples does not ruin the results for the others") {
  TestGraph g;
  const auto dense = [&](Value* x, int64_t outputs) {
    return g.Add(Dense{}, {x, g.RandomConst({outputs, x->shape()[1]}), g.RandomConst({outputs})},
                 Formatted("dense%d", outputs));
  };
  g.Out(g.Add(Softmax{1}, {dense(g.Relu(dense(g.In({1, 8}), 16)), 4)}));
  const Bytes exact = Must(Compile(g.graph.Clone())).bytes;
  for (int trial = 0; trial < 40; ++trial) {
    SampleList samples = RandomSamples(g.graph, 3 + trial % 4);
    for (float& value : samples[0][0].mutable_values<float>()) value *= 300;
    const Bytes file = Compiled(g.graph, {}, samples).artifact.bytes;
    const std::vector<float> actual = ToVector(RunFile(file, samples[1])[0]),
                             expected = ToVector(RunFile(exact, samples[1])[0]);
    for (size_t i = 0; i < actual.size(); ++i) CHECK(actual[i] == Approx(expected[i]).margin(0.25));
  }
}

TEST_CASE("a poor result is repaired unasked, and the file keeps its measured loss") {
  const std::string target = GENERATE("cpu", "k210");
  const Graph graph = FragileGraph();
  const SampleList samples = RandomSamples(graph, 20);
  const SampleList others = RandomSamples(graph, 8);
  const Compiled unchecked(graph, {.target = target, .quantization = {.check = false}}, samples);
  REQUIRE(unchecked.On(graph, others).snr_db() < 6);

  const Compiled compiled(graph, {.target = target}, samples);
  CHECK(compiled.On(graph, others).snr_db() > 30);
  CHECK_THAT(compiled.report.float_layers, Catch::VectorContains(std::string("recover")));
  CHECK_THAT(compiled.notes, Contains("in float takes the loss from"));
  const auto json = nlohmann::json::parse(ToJson(Must(Program::Load(compiled.artifact.bytes)).info()))["quantization"];
  CHECK(json["outputs"][0]["loss"].get<double>() == Approx(compiled.report.outputs[0].loss));
  CHECK(json["samples"] == 16);
  CHECK(json["held_out_loss"].get<double>() < 0.1);
  CHECK(json["calibration_samples"] == 20);
}

TEST_CASE("a poor result that cannot be repaired is refused, unless --max-error accepts it") {
  const Graph graph = FragileGraph();
  const CompileHooks hooks = CalibrateOn(RandomSamples(graph, 20));
  // v3 has no convolution on the CPU.
  CompileOptions options{.target = "k210", .format = "kmodel-v3"};
  ExpectError(Compile(graph.Clone(), options, hooks), {"4 held-out samples", "'y0'", "'recover'", "--max-error"});
  options.quantization.max_error = 100;
  CHECK(Must(Compile(graph.Clone(), options, hooks)).quantization.value_or(QuantizationReport{}).outputs[0].loss > 0.6);
}

TEST_CASE("a result that varies little beside its size does not become a constant") {
  const std::string target = GENERATE("cpu", "k210");
  TestGraph g;
  Value* hidden = g.Add(Dense{}, {g.In({1, 6}), g.RandomConst({8, 6}), g.Const(Floats({8}, {}))});
  g.Out(g.Add(Dense{}, {g.Relu(hidden), g.RandomConst({1, 8}), g.Const(Floats({1}, {5000}))}));
  const Compiled compiled(g.graph, {.target = target}, RandomSamples(g.graph, 100));
  Similarity centred;
  for (const std::vector<Tensor>& sample : RandomSamples(g.graph, 20)) {
    centred += Similarity::Of(std::array{ToVector(RunFile(compiled.artifact.bytes, sample)[0])[0] - 5000},
                              std::array{ToVector(Must(Evaluate(g.graph, sample))[0])[0] - 5000});
  }
  CHECK(centred.snr_db() > 20);
}

TEST_CASE("one large feature does not hide the loss of many small ones") {
  constexpr int64_t kFeatures = 20;
  std::vector<float> identity(kFeatures * kFeatures);
  for (int64_t i = 0; i < kFeatures; ++i) identity[i * kFeatures + i] = 1;
  TestGraph g;
  g.Out(g.Add(Dense{}, {g.In({1, kFeatures}), g.Const(Floats({kFeatures, kFeatures}, identity)),
                        g.Const(Floats({kFeatures}, {}))}));
  SampleList samples = RandomSamples(g.graph, 50);
  for (std::vector<Tensor>& sample : samples) sample[0].mutable_values<float>()[0] *= 1000;
  const std::vector<float> got = ToVector(RunFile(Compiled(g.graph, {}, samples).artifact.bytes, samples[0])[0]);
  for (int64_t i = 1; i < kFeatures; ++i) CHECK(got[i] == Approx(ToVector(samples[0][0])[i]).margin(0.05));
}

TEST_CASE("scores can pass their threshold, though no sample did") {
  const std::string target = GENERATE("cpu", "k210");
  // The object is a pixel that is bright in one channel and dark in the other. The samples are grey.
  TestGraph g;
  g.Out(g.Add(Unary{Unary::Kind::kSigmoid}, {Pointwise(g, g.In({1, 2, 8, 8}), {6, -6}, {-8}, "score")}));
  SampleList grey;
  for (int i = 0; i < 20; ++i) {
    std::vector<float> planes = ToVector(Random({.shape = {128}}));
    std::copy_n(planes.begin(), 64, planes.begin() + 64);
    grey.push_back({Floats({1, 2, 8, 8}, planes)});
  }
  std::vector<float> object(128, 0.95F);
  object[64] = -0.95F;
  const Compiled compiled(g.graph, {.target = target}, grey);
  CHECK(ToVector(RunFile(compiled.artifact.bytes, std::vector{Floats({1, 2, 8, 8}, object)})[0])[0] ==
        Approx(1 / (1 + std::exp(8 - 12 * 0.95))).margin(0.02));
}

TEST_CASE("samples that cannot calibrate are refused") {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 3, 8, 8}, Layout::kNchw), 4, Same(3)));
  SampleList blank;
  for (const uint8_t level : {0, 1, 2, 255}) blank.push_back({Tensor::Of({1, 3, 8, 8}, std::vector(192, level))});
  ExpectError(Compile(g.graph.Clone(), {.normalize = "0to1"}, CalibrateOn(blank)), {"blank"});
  ExpectError(Compile(g.graph.Clone(), {}, CalibrateOn(SampleList(10, RandomInputs(g.graph)))), {"alike"});
}

TEST_CASE("layers stay in float by name, or as few as meet a bound on the error") {
  const std::string target = GENERATE("cpu", "k210");
  const Graph graph = FragileGraph();
  const SampleList samples = RandomSamples(graph, 100);
  const Compiled named(graph, {.target = target, .quantization = {.float_layers = {"carry", "recover"}}}, samples);
  CHECK(named.On(graph, samples).snr_db() > 30);
  CHECK(named.artifact.info.bits == 8);
  CHECK(FloatMacs(named.report, named.artifact.info) == 2 * 4 * 64);

  const Compiled bounded(graph, {.target = target, .quantization = {.max_error = 0.03}}, samples);
  CHECK_THAT(bounded.report.float_layers, Catch::UnorderedEquals(named.report.float_layers));
  CHECK(bounded.On(graph, samples).snr_db() > 30);
  CHECK_THAT(bounded.notes, Contains("2 layers in float takes the loss from"));
  CHECK(Compiled(graph, {.target = target, .quantization = {.max_error = 100}}, samples).report.float_layers.empty());

  ExpectError(
      Compile(graph.Clone(), {.target = target, .quantization = {.float_layers = {"cary"}}}, CalibrateOn(samples)),
      {"no layer 'cary'"});
  ExpectError(Compile(graph.Clone(), {.target = target, .quantization = {.max_error = 0.1}}), {"--calibration"});
}

TEST_CASE("a layer that stays in float keeps its activation in float") {
  TestGraph g;
  Value* first = g.Conv(g.In({1, 2, 8, 8}, Layout::kNchw), 4, Same(3), "first");
  g.Out(g.Conv(g.Add(Unary{Unary::Kind::kTanh}, {first}, "activation"), 4, Same(3), "last"), Layout::kNchw);
  const Compiled compiled(g.graph, {.target = GENERATE("cpu", "k210"), .quantization = {.float_layers = {"first"}}},
                          RandomSamples(g.graph, 16));
  CHECK(compiled.report.layers.size() == 2);  // Only the last layer's input and result are rounded.
}

TEST_CASE("an already quantised network keeps its scales, and any that must change are reported") {
  TestGraph g;
  const TensorType input{DType::kInt8, {1, 4, 6, 6}, Quantization::PerTensor(0.01F, -7)};
  Value* x = Must(g.graph.AddInput("x", input));
  g.Out(g.QuantizedConv(g.QuantizedConv(x, 8, Same(3), 0.02F), 4, Same(1), 0.03F));
  const SampleList samples = {{Quantize(Random({.shape = input.shape}), input)}};
  const Compiled kept(g.graph, {}, samples);
  CHECK(RunFile(kept.artifact.bytes, samples[0]) == RunFile(Must(Compile(g.graph.Clone())).bytes, samples[0]));
  CHECK(kept.notes.empty());

  TestGraph hybrid;
  Value* result = hybrid.QuantizedConv(hybrid.In(input.shape), 4, Same(3), 1);
  Must(hybrid.graph.SetEncoding(result, DType::kFloat32, std::nullopt));
  hybrid.Out(result);
  CHECK_THAT(Compiled(hybrid.graph, {}, RandomSamples(hybrid.graph, 2)).notes, Contains("requantised the weights"));
}

TEST_CASE("a network with several inputs is calibrated on all of them") {
  TestGraph g;
  Value* a = g.In({1, 2, 4, 4});
  Value* b = g.In({1, 3, 4, 4});
  g.Out(g.Conv(g.Sum(g.Conv(a, 4, Same(3)), g.Conv(b, 4, Same(1))), 2, Same(1)));
  const SampleList samples = RandomSamples(g.graph, 16);
  const Compiled compiled(g.graph, {}, samples);
  CHECK(compiled.artifact.info.bits == 8);
  CHECK(compiled.On(g.graph, samples).snr_db() > 30);
  // A bare kmodel takes both as one buffer.
  CHECK(Compiled(g.graph, {.target = "k210", .target_options = {{"strip", "true"}}}, samples).report.outputs[0].error <
        0.03);
}

}  // namespace kiln::test

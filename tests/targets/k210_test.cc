// Kmodels, run by the simulator, against the float graph.
#include <cmath>

#include "kiln/ir/evaluate.h"
#include "kiln/ir/print.h"
#include "runtime/k210/kmodel.h"
#include "support.h"

namespace kiln::test {
namespace {

const CompileOptions kK210 = {.target = "k210"};

// One layer rounds its input, weights and output, each by up to half of 1/255 of a range that spans both signs. In a
// sum those errors mostly cancel, and 2% of the largest value leaves room for them. A misplaced tap is off by far more.
constexpr double kOneLayer = 0.02;

struct Compiled {
  Artifact artifact;
  std::vector<Tensor> simulated;
  Graph adapted;
};

Compiled CompileOn(const Graph& graph, const std::vector<Tensor>& inputs, const CompileOptions& options = kK210) {
  Compiled result;
  CompileHooks hooks = CalibrateOn({inputs});
  hooks.on_pass = [&](const Pass&, const Graph& current, std::chrono::nanoseconds) {
    result.adapted = current.Clone();
  };
  result.artifact = Must(Compile(graph.Clone(), options, hooks));
  result.simulated = RunFile(result.artifact.bytes, inputs);
  return result;
}

Artifact Check(const TestGraph& g, double tolerance = kOneLayer) {
  INFO(ToText(g.graph));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Compiled compiled = CompileOn(g.graph, inputs);
  ExpectClose(compiled.simulated, Must(Evaluate(g.graph, inputs)), tolerance);
  return compiled.artifact;
}

std::vector<k210::KpuLayer> KpuLayers(const Artifact& artifact) {
  std::vector<k210::KpuLayer> layers;
  const k210::Kmodel model = Must(k210::DecodeKmodel(artifact.bytes));
  for (const k210::Operation& operation : model.operations) {
    if (operation.kpu_layer) layers.push_back(*operation.kpu_layer);
  }
  return layers;
}

}  // namespace

TEST_CASE("convolutions of every form that the KPU takes stay on it") {
  for (int trial = 0; trial < 120; ++trial) {
    const int64_t stride = 1 + trial % 2;
    const int64_t size = RandomInt(0, 2) == 0 ? 1 : 3;
    const int64_t channels = RandomInt(1, 17);
    const bool depthwise = RandomInt(0, 2) == 0;
    Conv2D conv = Same(size, stride, depthwise ? channels : 1);
    conv.clamp = std::array{Range{}, Range::Relu(), Range{-0.5, 0.75}}[trial % 3];
    for (WindowAxis* axis : {&conv.window.y, &conv.window.x}) {
      if (RandomInt(0, 1) == 0) axis->PadToSame(8);  // TensorFlow's way, which at stride 2 pads only after.
    }
    TestGraph g;
    g.Out(g.Conv(g.In({1, channels, stride * RandomInt(4, 9), stride * RandomInt(4, 40)}),
                 depthwise ? channels : RandomInt(1, 20), conv));

    const Artifact artifact =
        Check(g, conv.clamp.max < 1 ? 2 * kOneLayer : kOneLayer);  // Clamping shrinks the largest value.
    CHECK_THAT(StepsOf(artifact.info), Catch::Matches("cpu:convert kpu:copy (kpu:conv2d ){1,2}kpu:copy cpu:convert"));
    for (const k210::KpuLayer& layer : KpuLayers(artifact)) {
      CHECK_FALSE((layer.config.depthwise && layer.config.pool != k210::PoolType::kNone));
      CHECK((layer.config.kernel == 3 || (!layer.config.depthwise && layer.config.input.channels % 8 == 0)));
    }
  }
}

TEST_CASE("the KPU's tables give the quantised graph's meaning to within one step, and nearly always exactly") {
  TestGraph g;
  g.Out(g.Relu(g.Conv(g.In({1, 8, 20, 20}), 16, Same(3))));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Compiled compiled = CompileOn(g.graph, inputs);
  const std::vector<float> expected = ToVector(Must(Evaluate(compiled.adapted, inputs))[0]);
  const std::vector<float> simulated = ToVector(compiled.simulated[0]);

  const float step = std::ranges::max(expected) / 255;
  double steps_off = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    REQUIRE(std::abs(simulated[i] - expected[i]) < 1.01 * step);
    steps_off += std::round(std::abs(simulated[i] - expected[i]) / step);
  }
  CHECK(steps_off < 0.01 * static_cast<double>(expected.size()));
}

TEST_CASE("activation tables do not depend on how ties and breakpoints are treated") {
  TestGraph g;
  g.Out(g.Add(Clamp{{0.25, 1}}, {g.Conv(g.In({1, 8, 4, 4}), 8, Same(1))}));
  const k210::ActivationTable table = KpuLayers(Check(g, 2 * kOneLayer))[0].activation;
  for (size_t i = 1; i < table.size(); ++i) {
    const k210::ActivationSegment& before = table[i - 1];
    REQUIRE(before.start < table[i].start);
    CHECK((before.multiplier == 0 || (before.multiplier % 2 == 1 && before.multiplier >= 513 && before.shift <= 31)));
    const double rise = std::ldexp(static_cast<double>((table[i].start - before.start) * before.multiplier),
                                   -static_cast<int>(before.shift));
    CHECK(before.bias + std::llround(rise) == table[i].bias);
  }
}

TEST_CASE("large layers load their weights in parts that fit the buffer") {
  const auto [channels, outputs, size] =
      GENERATE(table<int64_t, int64_t, int64_t>({{128, 200, 3}, {1024, 100, 1}, {33, 930, 1}}));
  TestGraph g;
  g.Out(g.Conv(g.In({1, channels, 4, 4}), outputs, Same(size)));
  const k210::KpuConfig config = KpuLayers(Check(g)).at(0).config;
  CHECK(config.loads() > 1);
  CHECK(config.channels_per_load * config.filter_size() <= 30720);
}

TEST_CASE("a convolution that the KPU cannot take runs on the CPU, with the reason") {
  struct Case {
    Shape input;
    int64_t outputs;
    Conv2D conv;
    std::string reason;
  };
  for (const Case& c : std::vector<Case>{
           {{1, 2, 8, 8}, 2, Same(5), "kernel"},
           {{1, 2, 8, 8}, 2, {Window::Square({3, 1, 2, 2, 2})}, "dilation"},
           {{1, 4, 8, 8}, 4, Same(3, 1, 2), "ungrouped"},
           {{1, 2, 3, 8}, 2, Same(3), "4 to 256 rows"},
           {{2, 2, 8, 8}, 2, Same(3), "batch of 1"},
           {{1, 2, 12, 12}, 2, Same(3, 3), "stride"},
           {{1, 2, 9, 9}, 2, Same(3, 2), "even size"},
           {{1, 2, 8, 8}, 2, {Window::Square({.size = 3})}, "padding"},
           {{1, 1, 256, 4}, 512, Same(1), "2 MiB"},
       }) {
    TestGraph g;
    g.Out(g.Conv(g.In(c.input), c.outputs, c.conv));
    const NetInfo info = Check(g, 1e-5).info;
    REQUIRE(StepsOf(info) == "cpu:conv2d");
    CHECK_THAT(info.steps[0].notes.at(0), Catch::Contains(c.reason));
  }
}

TEST_CASE("adds and data movement between KPU layers stay in uint8") {
  TestGraph g;
  Value* x = g.In({1, 4, 6, 6});
  Value* a = g.Conv(x, 4, Same(3));
  Value* b = g.Conv(x, 4, Same(1));
  // Sharing a range with `b`, which has negative values, takes away the ReLU that saturation would have given.
  Value* joined = g.Add(Concat{3}, {g.Relu(g.Add(Binary{Binary::Kind::kSub}, {a, b})), b});
  Value* moved = g.Add(Pad{{0, 1, 0, 0}, {0, 0, 1, 0}, 0.5}, {g.Add(Slice::Reversing(joined->shape(), 2), {joined})});
  g.Out(g.Conv(g.Add(Transpose{{0, 1, 3, 2}}, {moved}), 3, Same(3)));
  CHECK(
      StepsOf(Check(g, 2 * kOneLayer).info) ==
      "cpu:convert kpu:copy kpu:conv2d kpu:copy kpu:conv2d kpu:copy cpu:binary cpu:table cpu:concat cpu:slice cpu:pad "
      "cpu:transpose kpu:copy kpu:conv2d kpu:copy cpu:convert");
}

TEST_CASE("a kmodel takes NCHW pixels and gives NCHW floats, with mean, std and BGR compiled in") {
  const bool per_channel = GENERATE(false, true);
  const CompileOptions options{.target = "k210",
                               .mean = per_channel ? std::vector<float>{90, 120, 150} : std::vector<float>{100},
                               .deviation = per_channel ? std::vector<float>{50, 60, 70} : std::vector<float>{64},
                               .bgr = true};
  TestGraph g;
  Value* conv = g.Conv(g.Add(Transpose{NhwcToNchw()}, {g.In({1, 6, 10, 3}, Layout::kNhwc)}), 5, Same(3));
  g.Out(g.Add(Transpose{NchwToNhwc()}, {conv}), Layout::kNhwc);

  const Tensor rgb = Random({DType::kUInt8, {1, 6, 10, 3}});
  Tensor real(TensorType{.shape = rgb.shape()});
  for (int64_t i = 0; i < real.size(); ++i) {
    const size_t c = per_channel ? i % 3 : 0;
    real.mutable_values<float>()[i] =
        (static_cast<float>(rgb.bytes()[i / 3 * 3 + 2 - i % 3]) - options.mean[c]) / options.deviation[c];
  }
  const Artifact artifact = Must(Compile(g.graph.Clone(), options, CalibrateOn({{rgb}})));
  ExpectClose(RunFile(artifact.bytes, std::vector{Transposed(rgb, NhwcToNchw())})[0],
              Transposed(Must(Evaluate(g.graph, std::vector{real}))[0], NhwcToNchw()), kOneLayer);
  CHECK(artifact.info.inputs[0].layout == Layout::kNchw);
  CHECK(StepsOf(artifact.info) == std::string(per_channel ? "kpu:conv2d " : "") + "kpu:conv2d kpu:copy cpu:convert");
}

TEST_CASE("a normalised image can leave the KPU") {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 1, 8, 8}, Layout::kNchw), 2, Same(5)));
  const std::vector pixels = {Random({DType::kUInt8, {1, 1, 8, 8}})};
  const Artifact on_cpu = Must(Compile(g.graph.Clone(), {.normalize = "0to1"}));
  ExpectClose(CompileOn(g.graph, pixels, {.target = "k210", .normalize = "0to1"}).simulated,
              RunFile(on_cpu.bytes, pixels), 1e-5);
}

TEST_CASE("dead filters keep their bias") {
  TestGraph g;
  Value* weights = g.Const(Floats({4, 1, 1, 1}, {1e-20F, 0, 1, 1}));
  g.Out(g.Add(Conv2D{.clamp = {-2, 2}}, {g.In({1, 1, 4, 4}), weights, g.Const(Floats({4}, {-1.2, 0.7, 0, -1e9}))}));
  Check(g, 0.01);
}

TEST_CASE("a stripped kmodel runs with flat outputs") {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 2, 4, 4}), 3, Same(3)));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Compiled full = CompileOn(g.graph, inputs);
  const Compiled stripped = CompileOn(g.graph, inputs, {.target = "k210", .target_options = {{"strip", "true"}}});
  CHECK(AsText(full.artifact.bytes).starts_with(AsText(stripped.artifact.bytes)));
  CHECK(Must(Program::Load(full.artifact.bytes)).info().steps == full.artifact.info.steps);
  CHECK(stripped.simulated[0] == full.simulated[0].ViewAs({.shape = {1, 48}}));
}

}  // namespace kiln::test

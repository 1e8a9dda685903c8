// Convolutions and dense layers of every form, on the simulator.
#include "targets/kpu/kpu_support.h"

namespace kiln::test {
namespace {

// SAME as PyTorch or TensorFlow pads it, VALID, or all on one side.
WindowAxis RandomPadding(WindowAxis axis, int64_t size) {
  const int64_t kind = RandomInt(0, 3);
  if (kind == 0) axis.pad_before = axis.pad_after = axis.extent() / 2;
  if (kind == 1) axis.pad_before = axis.extent() - 1;
  if (kind == 2 || axis.extent() > size + axis.pad_before + axis.pad_after) axis.PadToSame(size);
  return axis;
}

}  // namespace

TEST_CASE("kpu: convolutions of any kernel, dilation, grouping and padding, at strides 1, 2 and 4") {
  for (int trial = 0; trial < 150; ++trial) {
    const Shape shape = {1, 0, RandomInt(1, 20),
                         OneOf({RandomInt(1, 15), RandomInt(17, 31), RandomInt(33, 63), RandomInt(65, 70)})};
    const int64_t stride = OneOf({1, 1, 2, 2, 4});
    const int64_t dilation = OneOf({1, 1, 1, 2, 3});
    const int64_t rows = OneOf({1, 2, 3, 3, 3, 4, 5, 7});
    const int64_t columns = OneOf({rows, rows, RandomInt(1, 7)});
    const Conv2D conv{
        {RandomPadding({rows, stride, dilation}, shape[2]), RandomPadding({columns, stride, dilation}, shape[3])},
        OneOf({1, 1, 2, RandomInt(3, 20)}),
        std::array{Range{}, Range{-0.5, 2}}[trial % 2]};
    const bool depthwise = conv.groups > 2;
    TestGraph g;
    Value* x = g.In({1, conv.groups * (depthwise ? 1 : RandomInt(1, 9)), shape[2], shape[3]});
    Value* y = g.Conv(x, conv.groups * (depthwise ? RandomInt(1, 2) : RandomInt(1, 10)), conv);
    g.Out(y);

    const KpuRun run = CheckExact(g);
    INFO(ToText(g.graph));
    CHECK(run.stays_on_kpu);
    for (const k210::KpuLayer& layer : run.layers) {
      const k210::KpuConfig& config = layer.config;
      CHECK((config.kernel == 3 || (!config.depthwise && config.input.channels % 8 == 0)));
      CHECK(config.input.channels % config.input.channels_per_line() == 0);
      CHECK((config.pool == k210::PoolType::kNone || config.pool == k210::PoolType::kTopLeft2));
    }
  }
}

TEST_CASE("kpu: a convolution that the hardware has is one layer") {
  const Conv2D conv = GENERATE(Same(1), Same(3), Same(3, 2), Same(3, 1, 8), Conv2D{Window::Square({3})});
  TestGraph g;
  g.Out(g.Relu(g.Conv(g.In({1, 8, 12, 12}), 8, conv)));
  CHECK(CheckExact(g).layers.size() == 1);
}

TEST_CASE("kpu: TensorFlow's stride 2 on 8x8, and stride 2 after a pad on 15x20, are exact and stay on the KPU") {
  const bool depthwise = GENERATE(false, true);
  const bool padded = GENERATE(false, true);
  TestGraph g;
  Value* x = g.Relu(g.Conv(g.In(padded ? Shape{1, 3, 15, 20} : Shape{1, 3, 8, 8}), 8, Same(3)));
  if (padded) x = g.Add(Pad{{0, 0, 1, 1}, {0, 0, 1, 1}}, {x});
  g.Out(g.Conv(g.Conv(x, 8, {Window::Square({3, 2, 1, 0, padded ? 0 : 1}), depthwise ? 8 : 1}), 4, Same(3)));
  CHECK(CheckExact(g).stays_on_kpu);
}

TEST_CASE("kpu: other strides are computed in full, and the CPU picks the results") {
  const auto [y, x] = GENERATE(table<int64_t, int64_t>({{3, 3}, {2, 1}, {1, 4}}));
  TestGraph g;
  g.Out(g.Conv(g.Conv(g.In({1, 3, 14, 19}), 6, {{{3, y, 1, 1, 1}, {3, x, 1, 1, 1}}}), 4, Same(3)));
  const KpuRun run = CheckExact(g);
  const auto slice = std::ranges::find(run.artifact.info.steps, "slice", &StepInfo::op);
  REQUIRE(slice != run.artifact.info.steps.end());
  CHECK_THAT(slice->notes.at(0), Catch::Contains("stride"));
}

TEST_CASE("kpu: other strides also work along a single row or column") {
  const WindowAxis along{3, GENERATE(3, 5), 1, 1, 1};
  const int64_t length = GENERATE(10, 100, 600);
  const bool is_row = GENERATE(false, true);
  TestGraph g;
  Value* x = g.In(is_row ? Shape{1, 8, 1, length} : Shape{1, 8, length, 1});
  g.Out(g.Conv(x, GENERATE(8, 32), {is_row ? Window{{}, along} : Window{along, {}}}));
  CheckExact(g);
}

TEST_CASE("kpu: maps go on shrinking below 4x4") {
  TestGraph g;
  Value* x = g.In({1, 3, GENERATE(6, 11), 13});
  for (int i = 0; i < 3; ++i) x = g.Conv(g.Relu(g.Conv(x, 16, Same(3, 2))), 16, Same(3, 1, 16));
  g.Out(x);
  const KpuRun run(g.graph);
  CHECK(run.stays_on_kpu);
  CHECK(run.Against(g.graph).rms < 0.03);
}

TEST_CASE("kpu: layers are split at the limits on channels, weight loads and rows") {
  const auto [shape, outputs, conv] = GENERATE(table<Shape, int64_t, Conv2D>({
      {{1, 8, 4, 4}, 1100, Same(1)},
      {{1, 1100, 5, 5}, 1100, Same(3, 2, 1100)},
      {{1, 1024, 4, 4}, 200, Same(3)},  // 67 loads.
      {{1, 1500, 4, 4}, 8, Same(1)},
      {{1, 200, 5, 5}, 4, Same(5)},
      {{1, 33, 4, 4}, 930, Same(3)},
      {{1, 3, 301, 40}, 4, Same(3, 2)},
      {{1, 5, 600, 7}, 3, Same(5)},
      {{1, 2, 9, 1100}, 3, Same(3, 2)},
  }));
  TestGraph g;
  g.Out(g.Conv(g.In(shape), outputs, conv));
  const KpuRun run = CheckExact(g);
  CHECK(run.layers.size() > (shape[1] == 33 ? 0 : 1));
  for (const k210::KpuLayer& layer : run.layers) {
    CHECK((layer.config.depthwise || layer.config.channels_per_load * layer.config.filter_size() <= 30720));
  }
}

TEST_CASE("kpu: dense layers of any width") {
  const auto [rows, inputs, outputs] = GENERATE(
      table<int64_t, int64_t, int64_t>({{1, 100, 60}, {1, 1300, 40}, {1, 10000, 20}, {1, 60, 1500}, {70, 40, 30}}));
  TestGraph g;
  Value* weights = g.RandomConst({outputs, inputs}, std::sqrt(3.0F / static_cast<float>(inputs)));
  g.Out(g.Add(Dense{}, {g.In({rows, inputs}), weights, g.RandomConst({outputs})}));
  CHECK_FALSE(CheckExact(g).layers.empty());
}

TEST_CASE("kpu: a flattened map feeds a dense layer where it lies, in either order of axes") {
  const int64_t side = GENERATE(2, 5, 7);
  const bool channels_last = GENERATE(false, true);
  TestGraph g;
  Value* x = g.Relu(g.Conv(g.In({1, 3, side + 2, side + 3}), 12, {Window::Square({3})}));
  if (channels_last) x = g.Add(Transpose{NchwToNhwc()}, {x});
  const int64_t size = x->type().element_count();
  x = g.Add(Dense{Range::Relu()},
            {g.Add(Reshape{{1, size}}, {x}), g.RandomConst({50, size}, 0.1F), g.RandomConst({50})});
  g.Out(g.Add(Dense{}, {x, g.RandomConst({30, 50}), g.RandomConst({30})}));
  CHECK(CheckExact(g).stays_on_kpu);
}

TEST_CASE("kpu: weights that many steps share stay on the CPU, which stores them once") {
  TestGraph g;
  Value* x = g.In({1, 128});
  Value* weights = g.RandomConst({128, 128}, 0.15F);
  for (int step = 0; step < 40; ++step) x = g.Add(Dense{}, {x, weights, g.RandomConst({128})});
  g.Out(x);
  CHECK(KpuRun(g.graph, {.format = "kmodel-v4"}).artifact.bytes.size() < 8 * 128 * 128);
}

TEST_CASE("kpu: a dense layer too small to repay the copies stays on the CPU") {
  TestGraph g;
  g.Out(g.Add(Dense{}, {g.In({1, 4}), g.RandomConst({3, 4}), g.RandomConst({3})}));
  CHECK(KpuRun(g.graph).layers.empty());
}

TEST_CASE("kpu: normalisation is folded into the first layer, with exact borders") {
  const std::vector<float> mean =
      GENERATE(std::vector<float>{0, 0, 0}, std::vector<float>{127.5, 127.5, 127.5}, std::vector<float>{60, 120, 200});
  const std::vector<float> deviation = {50, 60, 70};
  const bool focus = GENERATE(false, true);
  const Shape shape = {1, 3, 224, 320};
  TestGraph g;
  Value* x = g.In(shape, Layout::kNchw);
  if (focus) {
    std::vector<Value*> phases;
    for (const int64_t i : {0, 1, 2, 3})
      phases.push_back(g.Add(Slice{{0, 0, i % 2, i / 2}, {1, 1, 2, 2}, {1, 3, 112, 160}}, {x}));
    x = g.Add(Concat{1}, phases);
  }
  g.Out(g.Conv(x, 2, Same(3)));

  const Tensor pixels = Random({DType::kUInt8, shape, Quantization::PerTensor(1, 0)});
  Tensor real(TensorType{.shape = shape});
  for (int64_t i = 0; i < real.size(); ++i) {
    const size_t c = i / (shape[2] * shape[3]);
    real.mutable_values<float>()[i] = (static_cast<float>(pixels.bytes()[i]) - mean[c]) / deviation[c];
  }
  const KpuRun run(g.graph, {.mean = mean, .deviation = deviation}, {pixels});
  // The weights and the result are rounded, and no pixel is. A wrong border would be off by a fifth of the range.
  CHECK(Error(run.simulated, Must(Evaluate(g.graph, std::vector{real}))).largest < 0.02);
  CHECK(OpsOf(run.quantized).find("normalize") == std::string::npos);
  CHECK(run.stays_on_kpu);
  CHECK(run.artifact.info.steps.front().device == "kpu");
}

TEST_CASE("kpu: 16-bit weights keep what 8 bits lose") {
  // One large weight in each filter reads a channel that is always zero, and leaves the others no digits.
  TestGraph g;
  Value* x = g.Add(Pad{{0, 1, 0, 0}, {0, 0, 0, 0}}, {g.In({1, 7, 15, 16})});
  Tensor weights = Random({.shape = {8, 8, 5, 5}}, 0.1F);
  for (int64_t o = 0; o < 8; ++o) weights.mutable_values<float>()[o * 200] = 20;
  Value* y = g.Add(Conv2D{Same(5, 2)}, {x, g.Const(weights), g.RandomConst({8})});
  g.Out(g.Sum(g.Add(Unary{Unary::Kind::kTanh}, {g.Conv(y, 8, Same(3))}), y));

  CompileOptions options;
  options.quantization.weight_bits = 16;
  const KpuRun wide(g.graph, options);
  CHECK(wide.artifact.info.format == "kmodel-v3");
  CHECK(wide.artifact.info.bits == 16);
  for (const k210::KpuLayer& layer : wide.layers) CHECK(layer.config.weight_bytes == 2);
  CHECK(wide.Against(wide.quantized).rms < kStep);
  CHECK(wide.Against(g.graph).rms < 1.5 * kStep);
  CHECK(KpuRun(g.graph).Against(g.graph).rms > 5 * kStep);
}

TEST_CASE("kpu: an already quantised network keeps its scales, and needs no samples") {
  TestGraph g;
  Value* x = g.Rounded(g.Add(Convert{}, {g.In({1, 3, 19, 22})}), 1.0F / 127);
  x = g.QuantizedConv(x, 12, Same(5, 2), 0.03F);
  Value* sum = g.Rounded(g.Sum(g.QuantizedConv(x, 12, Same(3, 1, 12), 0.04F), x), 0.05F, -9);
  Value* joined = g.Rounded(g.Add(Concat{1}, {sum, x}), 0.05F, -9);
  Value* mean = g.Rounded(g.Add(Reduce{Reduce::Kind::kMean, {2, 3}}, {joined}), 0.01F);
  g.Out(g.Add(Convert{}, {g.QuantizedConv(mean, 100, Same(1), 0.01F)}));

  const Artifact artifact = Must(Compile(g.graph.Clone(), {.target = "k210"}));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  // A sum that is close to a tie may round the other way, which the next layers carry on.
  const std::vector<float> got = ToVector(RunFile(artifact.bytes, inputs)[0]);
  const std::vector<float> want = ToVector(Must(Evaluate(g.graph, inputs))[0]);
  for (size_t i = 0; i < want.size(); ++i) CHECK(std::abs(got[i] - want[i]) < 3.5 * 0.01);
  for (const StepInfo& step : artifact.info.steps)
    CHECK((step.device == "kpu" || step.op == "convert" || step.op == "slice"));
}

TEST_CASE("kpu: dead filters keep their bias") {
  TestGraph g;
  Value* weights = g.Const(Floats({4, 1, 1, 1}, {1e-20F, 0, 1, 1}));
  g.Out(g.Add(Conv2D{.clamp = {-2, 2}}, {g.In({1, 1, 4, 4}), weights, g.Const(Floats({4}, {-1.2, 0.7, 0, -1e9}))}));
  const KpuRun run(g.graph);
  CHECK(run.Against(g.graph).largest < 2 * kStep);
}

TEST_CASE("kpu: a convolution that it cannot take runs on the CPU, with the reason") {
  const auto [shape, conv, reason] = GENERATE(table<Shape, Conv2D, std::string>({
      {{2, 2, 8, 8}, Same(3), "batch of 1"},
      {{1, 2, 1, 300}, {{{1}, {200}}}, "128 pixels"},
      {{1, 1, 70, 70}, {Window::Square({68})}, "1024 channels"},
  }));
  TestGraph g;
  g.Out(g.Conv(g.In(shape), 2, conv));
  const KpuRun run(g.graph);
  CHECK(run.layers.empty());
  CHECK(run.Against(g.graph).rms < 0.03);
  const auto step = std::ranges::find(run.artifact.info.steps, "conv2d", &StepInfo::op);
  REQUIRE(step != run.artifact.info.steps.end());
  CHECK_THAT(step->notes.at(0), Catch::Contains(reason));
}

}  // namespace kiln::test

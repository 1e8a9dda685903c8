// Everything else that stays on the KPU between two convolutions.
#include <numeric>

#include "targets/kpu/kpu_support.h"

namespace kiln::test {
namespace {

using enum Binary::Kind;

// A map that the KPU made: on a canvas of its own size, or after a VALID convolution on a larger one.
Value* MapOnKpu(TestGraph& g, int64_t channels, int64_t height, int64_t width) {
  const int64_t border = 2 * RandomInt(0, 1);
  return g.Conv(g.In({1, 3, height + border, width + border}), channels,
                border > 0 ? Conv2D{Window::Square({3})} : Same(3));
}

Value* RandomMap(TestGraph& g) {
  return MapOnKpu(g, RandomInt(1, 20), RandomInt(3, 14),
                  OneOf({RandomInt(3, 12), RandomInt(17, 26), RandomInt(35, 40)}));
}

KpuRun CheckBetweenConvolutions(TestGraph& g, Value* value) {
  g.Out(g.Conv(value, 8, Same(3)));
  KpuRun run = CheckExact(g);
  INFO(ToText(g.graph));
  CHECK(run.stays_on_kpu);
  return run;
}

}  // namespace

TEST_CASE("kpu: residual adds and differences") {
  for (int trial = 0; trial < 40; ++trial) {
    TestGraph g;
    Value* x = RandomMap(g);
    const int64_t channels = x->shape()[1];
    Value* branch = g.Conv(x, channels, Same(OneOf({1, 3, 5}), 1, OneOf({1, channels})));
    Value* sum = g.Add(Binary{trial % 2 == 0 ? kAdd : kSub, trial % 3 == 0 ? Range::Relu() : Range{}}, {branch, x});
    CheckBetweenConvolutions(g, trial % 4 == 0 ? g.Sum(sum, g.Sum(x, x)) : sum);
  }
}

TEST_CASE("kpu: an add of many channels is one layer with a few weights") {
  TestGraph g;
  Value* x = g.Conv(g.In({1, 3, 14, GENERATE(14, 28, 56)}), 128, Same(3));
  const KpuRun run = CheckBetweenConvolutions(g, g.Add(Binary{kAdd}, {g.Conv(x, 128, Same(3, 1, 128)), x}, "sum"));
  int64_t bytes = 0;
  for (const StepInfo& step : run.artifact.info.steps)
    bytes += step.name == "sum" ? step.file_bytes.value_or(1 << 20) : 0;
  CHECK(bytes < 1500);
}

TEST_CASE("kpu: nearest upsampling stays on it, from any layout and in a concat") {
  for (int trial = 0; trial < 40; ++trial) {
    TestGraph g;
    const int64_t factor = OneOf({2, 2, 4});
    const int64_t width = OneOf({RandomInt(2, 8), RandomInt(9, 16), RandomInt(17, 30), RandomInt(33, 62)}) * 2 / factor;
    Value* x = MapOnKpu(g, RandomInt(1, 40), RandomInt(2, 15), width);
    for (const int64_t axis : {2 + trial % 2, 3 - trial % 2}) {
      Take repeat{axis};
      for (int64_t i = 0; i < x->shape()[axis] * factor; ++i) repeat.indices.push_back(i / factor);
      x = g.Add(repeat, {x});
    }
    CheckBetweenConvolutions(g, trial % 3 == 0 ? g.Add(Concat{1}, {x, g.Conv(x, 5, Same(3))}) : x);
  }
}

TEST_CASE("kpu: products of two maps, and of a map and a gate for each channel") {
  for (int trial = 0; trial < 30; ++trial) {
    TestGraph g;
    Value* x =
        trial == 0 ? MapOnKpu(g, 24, 100, 120) : MapOnKpu(g, RandomInt(2, 40), RandomInt(8, 14), OneOf({12, 20, 40}));
    const int64_t channels = x->shape()[1];
    Value* gate = trial % 2 == 0 ? g.Add(Reduce{Reduce::Kind::kMean, {2, 3}}, {x}) : x;
    gate = g.Add(Unary{Unary::Kind::kSigmoid}, {g.Conv(gate, channels, Same(1))});
    g.Out(g.Conv(g.Add(Binary{kMul}, trial % 4 < 2 ? std::vector{x, gate} : std::vector{gate, x}), 8, Same(3)));
    INFO(ToText(g.graph));
    const KpuRun run(g.graph);
    CHECK(run.Against(g.graph).largest < 0.03);
    CHECK(std::ranges::count(run.artifact.info.steps, "binary", &StepInfo::op) == 0);
  }
}

TEST_CASE("kpu: concats and channel slices take no layer") {
  TestGraph g;
  Value* x = g.In({1, 8, 10, 10});
  Value* joined = g.Add(Concat{1}, {g.Conv(x, 6, Same(3)), g.Conv(x, 9, Same(1)), g.Conv(x, 4, Same(3))});
  Value* part = g.Add(Slice{{0, 4, 0, 0}, {1, 1, 1, 1}, {1, 13, 10, 10}}, {joined});
  CHECK(CheckBetweenConvolutions(g, part).layers.size() == 4);
}

TEST_CASE("kpu: a map can be part of several concats, and twice of one") {
  for (int trial = 0; trial < 20; ++trial) {
    TestGraph g;
    Value* x = RandomMap(g);
    Value* a = g.Conv(g.Add(Concat{1}, {x, g.Conv(x, 5, Same(3))}), 7, Same(1));
    CheckBetweenConvolutions(g, g.Add(Concat{1}, {a, x, a}));
  }
}

TEST_CASE("kpu: a channel shuffle is folded into the weights, however it is spelt") {
  const bool depthwise = GENERATE(false, true);
  TestGraph g;
  Value* x = g.Conv(g.In({1, 8, 6, 6}), 16, Same(3));
  Value* halves = g.Add(Transpose{{1, 0, 2}}, {g.Add(Reshape{{8, 2, 36}}, {x})});
  Value* odd = g.Add(Reshape{{1, 8, 6, 6}}, {g.Add(Slice{{1, 0, 0}, {1, 1, 1}, {1, 8, 36}}, {halves})});
  Value* shuffled = g.Conv(g.Add(Reshape{x->shape()}, {halves}), 16, Same(3, 1, 16));
  CHECK(CheckBetweenConvolutions(g, depthwise ? shuffled : odd).layers.size() == (depthwise ? 3 : 2));
}

TEST_CASE("kpu: crops, strided slices and pads") {
  for (int trial = 0; trial < 60; ++trial) {
    TestGraph g;
    Value* x = RandomMap(g);
    const Shape& shape = x->shape();
    if (trial % 3 == 0) {
      const int64_t step = OneOf({1, 2, 4});
      Slice slice{{0, shape[1] - 1, RandomInt(0, 2), RandomInt(0, 2)}, {1, -1, step, step}, shape};
      for (const size_t axis : {2, 3}) slice.shape[axis] = CeilDiv(shape[axis] - slice.start[axis], step);
      x = g.Add(slice, {x});
    } else if (trial % 3 == 1) {
      x = g.Add(Pad{{0, RandomInt(0, 3), 0, 0}, {0, RandomInt(1, 3), 0, 0}, 0.75}, {x});
    } else {
      x = g.Add(Pad{{0, 1, RandomInt(0, 3), RandomInt(0, 2)}, {0, 0, RandomInt(0, 3), RandomInt(0, 2)}}, {x});
    }
    CheckBetweenConvolutions(g, x);
  }
}

TEST_CASE("kpu: maximum pools of any square size") {
  for (int trial = 0; trial < 120; ++trial) {
    TestGraph g;
    Value* x = RandomMap(g);
    WindowAxis axis{OneOf({2, 2, 3, 3, 4, 5, 9}), OneOf({1, 2, 2, 4})};
    Window window = Window::Square(axis);
    const bool valid = trial % 3 == 0 && axis.size <= std::min(x->shape()[2], x->shape()[3]);
    if (!valid && trial % 2 == 0 && axis.size % 2 == 1) {
      axis.pad_before = axis.pad_after = axis.size / 2;
      window = Window::Square(axis);
    } else if (!valid) {
      window.y.PadToSame(x->shape()[2]);
      window.x.PadToSame(x->shape()[3]);
    }
    CheckBetweenConvolutions(g, g.Add(Pool2D{Pool2D::Kind::kMax, window}, {x}));
  }
}

TEST_CASE("kpu: maximum pools along a single row, and at a stride of 3") {
  const auto [height, window] = GENERATE(table<int64_t, Window>(
      {{1, {{1}, {2, 2}}}, {1, {{1}, {5, 2, 1, 2, 2}}}, {3, {{3}, {4, 4}}}, {13, Window::Square({3, 3})}}));
  TestGraph g;
  g.Out(g.Conv(g.Add(Pool2D{Pool2D::Kind::kMax, window}, {MapOnKpu(g, 12, height, 43)}), 8, Same(3)));
  const KpuRun run = CheckExact(g);
  for (const StepInfo& step : run.artifact.info.steps) CHECK(step.op != "pool2d");
}

TEST_CASE("kpu: padding that outgrows a map's layout is added by the CPU") {
  TestGraph g;
  Value* x = g.Conv(g.In({1, 3, 6, GENERATE(16, 32, 64)}), 5, Same(3));
  Value* wider = g.Conv(x, 5, {Window::Square({3, 1, 1, 2, 2})});
  g.Out(g.Conv(g.Sum(g.Conv(wider, 5, {Window::Square({3})}), x), 4, Same(3)));
  const KpuRun run = CheckExact(g);
  const auto pad = std::ranges::find(run.artifact.info.steps, "pad", &StepInfo::op);
  REQUIRE(pad != run.artifact.info.steps.end());
  CHECK_THAT(pad->notes.at(0), Catch::Contains("layout"));
}

TEST_CASE("kpu: a transposed convolution is an ordinary one, whose channels the CPU interleaves") {
  TestGraph g;
  Value* phases = g.Conv(g.Conv(g.In({1, 3, 5, 7}), 8, Same(3)), 12, {Window::Square({2, 1, 1, 1, 0})});
  Value* tiles = g.Add(Transpose{{2, 3, 0, 4, 1}}, {g.Add(Reshape{{2, 2, 3, 5, 7}}, {phases})});
  g.Out(g.Conv(g.Add(Reshape{{1, 3, 10, 14}}, {tiles}), 4, Same(3)));
  for (const StepInfo& step : CheckExact(g).artifact.info.steps) CHECK((step.macs == 0 || step.device == "kpu"));
}

TEST_CASE("kpu: a 2x2 maximum and an activation on either side of it are part of the layer before") {
  const bool activation_first = GENERATE(false, true);
  TestGraph g;
  const Pool2D pool{Pool2D::Kind::kMax, Window::Square({2, 2})};
  Value* x = g.Conv(g.In({1, 4, 17, 16}), 8, Same(3));
  g.Out(activation_first ? g.Add(pool, {g.Relu(x)}) : g.Relu(g.Add(pool, {x})));
  CHECK(CheckExact(g).layers.size() == 1);
}

TEST_CASE("kpu: means over windows, and global means and maxima of any size") {
  for (int trial = 0; trial < 60; ++trial) {
    TestGraph g;
    Value* x = g.Relu(MapOnKpu(g, 24, RandomInt(trial % 3 == 0 ? 8 : 1, 30), RandomInt(trial % 3 == 0 ? 8 : 2, 28)));
    if (trial % 3 == 0) {
      x = g.Add(Pool2D{Pool2D::Kind::kMean, Window::Square({OneOf({2, 3, 4, 8}), OneOf({1, 2, 4})})}, {x});
    } else {
      x = g.Add(Reduce{trial % 3 == 1 ? Reduce::Kind::kMean : Reduce::Kind::kMax, {2, 3}}, {x});
    }
    g.Out(g.Conv(x, 64, Same(1)));
    CHECK(CheckExact(g).stays_on_kpu);
  }
}

TEST_CASE("kpu: a mean whose divisor changes at the border runs on the CPU, with the reason") {
  TestGraph g;
  g.Out(g.Conv(g.Add(Pool2D{Pool2D::Kind::kMean, Same(3).window}, {RandomMap(g)}), 8, Same(1)));
  const KpuRun run(g.graph);
  CHECK(run.Against(g.graph).rms < 0.01);
  const auto step = std::ranges::find(run.artifact.info.steps, "pool2d", &StepInfo::op);
  REQUIRE(step != run.artifact.info.steps.end());
  CHECK_THAT(step->notes.at(0), Catch::Contains("no padding"));
}

TEST_CASE("kpu: PReLU with a slope for each channel, of either sign") {
  for (int trial = 0; trial < 10; ++trial) {
    TestGraph g;
    Value* x = RandomMap(g);
    CheckBetweenConvolutions(g, g.Add(Binary{kPRelu}, {x, g.RandomConst({1, x->shape()[1], 1, 1}, 1.5)}));
  }
}

TEST_CASE("kpu: a batch norm that follows no convolution is one layer, with its ReLU") {
  TestGraph g;
  Value* x = g.Relu(g.Conv(g.In({1, 8, 8, 8}), 8, Same(3)));
  Value* scaled = g.Add(Binary{kMul}, {g.RandomConst({1, 8, 1, 1}), x});
  CHECK(CheckBetweenConvolutions(g, g.Relu(g.Sum(scaled, g.RandomConst({1, 8, 1, 1})))).layers.size() == 3);
}

TEST_CASE("kpu: linear upsampling is filtered on the KPU, with its edges right") {
  const auto [factor, half_pixel] = GENERATE(table<int64_t, bool>({{2, true}, {2, false}, {3, true}}));
  TestGraph g;
  Value* x = g.Conv(g.In({1, 3, 7, 9}), 12, Same(3));
  for (const int64_t axis : {3, 2}) {
    const int64_t size = x->shape()[axis];
    Resample resample{axis, 2};
    for (int64_t i = 0; i < size * factor; ++i) {
      const float shift = half_pixel ? 0.5 : 0;
      const float at = std::clamp((static_cast<float>(i) + shift) / static_cast<float>(factor) - shift, 0.0F,
                                  static_cast<float>(size - 1));
      const auto left = static_cast<int64_t>(at);
      resample.indices.insert(resample.indices.end(), {left, std::min(left + 1, size - 1)});
      resample.weights.insert(resample.weights.end(), {1 - (at - std::floor(at)), at - std::floor(at)});
    }
    x = g.Add(resample, {x});
  }
  g.Out(g.Conv(x, 8, Same(3)));
  const KpuRun run(g.graph);
  CHECK(run.Against(g.graph).largest < 0.03);
  for (const Node* node : run.quantized.order()) CHECK((!node->is<Resample>() || node->device == "kpu"));
}

TEST_CASE("kpu: results that only leave it are joined on the CPU") {
  TestGraph g;
  Value* x = g.In({1, 8, 10, 10});
  g.Out(g.Add(Concat{1}, {g.Conv(x, 6, Same(3)), g.Conv(x, 9, Same(1))}));
  const KpuRun run = CheckExact(g);
  for (const Node* node : run.quantized.order()) CHECK((!node->is<Concat>() || node->device == "cpu"));
}

}  // namespace kiln::test

// What the CPU target joins into one step, and that the results stay those of the reference.
#include "targets/cpu_check.h"

namespace kiln::test {
namespace {

Value* Nhwc(TestGraph& g, Value* nchw) { return g.Add(Transpose{NchwToNhwc()}, {nchw}); }
Value* Nchw(TestGraph& g, Value* nhwc) { return g.Add(Transpose{NhwcToNchw()}, {nhwc}); }

Value* Channels(TestGraph& g, Value* x, int64_t first, int64_t count, int64_t step = 1) {
  Slice slice = Slice::Whole(x->shape());
  slice.start[1] = first;
  slice.step[1] = step;
  slice.shape[1] = count;
  return g.Add(slice, {x});
}

// By turns: each activation, slopes or a clamp, then perhaps a scale, then perhaps a shift.
Value* WithTail(TestGraph& g, Value* y, int trial) {
  using enum Unary::Kind;
  Shape each_channel(y->shape().size(), 1);
  each_channel[1] = y->shape()[1];
  const auto with_constant = [&](Binary::Kind kind) { y = g.Add(Binary{kind}, {y, g.RandomConst(each_channel)}); };
  if (const int activation = trial % 8; activation < 6) {
    y = g.Add(Unary{std::array{kSigmoid, kSilu, kHardSwish, kGelu, kGeluTanh, kTanh}[activation]}, {y});
  } else if (activation == 6) {
    with_constant(Binary::Kind::kPRelu);
  } else {
    y = g.Add(Clamp{{0, 0.7}}, {y});
  }
  if (trial % 5 > 1) with_constant(Binary::Kind::kMul);
  if (trial % 5 > 0) with_constant(Binary::Kind::kAdd);
  return y;
}

Conv2D SomeConv(int trial, int64_t channels) {
  return trial % 3 == 0 ? Same(3, 1, channels) : Same(trial % 3 == 1 ? 1 : 3);
}

int64_t CountOf(const Artifact& artifact, const std::string& kernel) {
  return std::ranges::count(KernelsOf(artifact), kernel);
}

}  // namespace

TEST_CASE("a float layer runs its activation, scale, shift and residual add in one step") {
  for (int trial = 0; trial < 120; ++trial) {
    const int64_t channels = RandomInt(5, 60);
    TestGraph g;
    Value* x = Nchw(g, g.In({1, RandomInt(2, 9), 7, channels}));
    Value* y = WithTail(g, g.Conv(x, channels, SomeConv(trial, channels)), trial);
    g.Out(Nhwc(g, trial % 7 < 3 ? g.Relu(g.Sum(x, y)) : y));
    Value* rows = g.In({RandomInt(1, 9), channels});
    Value* dense = g.Add(Dense{}, {rows, g.RandomConst({channels, channels}, 0.3F), g.RandomConst({channels})});
    g.Out(g.Sum(WithTail(g, dense, trial), rows));
    CHECK(StepsOf(CheckFloats(g).info) == "cpu:conv2d cpu:dense");
  }
}

TEST_CASE("a quantised layer runs its activation, scale and shift before its one rounding, and then its residual add") {
  for (int trial = 0; trial < 240; ++trial) {
    const int64_t channels = RandomInt(2, 60);
    TestGraph g;
    Value* x = Nchw(g, BytesIn(g, {1, trial % 11 == 0 ? 1 : 5, trial % 11 == 0 ? 1 : 7, channels}));
    Value* y = g.QuantizedConv(x, channels, SomeConv(trial, channels), 1);
    Must(g.graph.SetEncoding(y, DType::kFloat32, std::nullopt));
    y = WithTail(g, y, trial);
    // The first rounding is finer than the second, so that a near tie moves the result by one step at most.
    BytesOut(g, trial % 7 < 3 ? g.Add(Binary{Binary::Kind::kAdd, {-1, 9}}, {g.Rounded(y, 0.009F, -20), x}) : y);
    const Artifact artifact = CheckBytes(g);
    CHECK(CountOf(artifact, "quantized_conv") + CountOf(artifact, "quantized_depthwise_conv") +
              CountOf(artifact, "flip_sign") + CountOf(artifact, "copy") ==
          std::ssize(artifact.info.steps));
  }
}

TEST_CASE("a residual with zeros for its last channels is never padded") {
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t inputs = RandomInt(2, 40);
    const int64_t extra = RandomInt(1, 40);
    TestGraph g;
    Value* x = Nchw(g, g.In({2, 3, 5, inputs}));
    Value* padded = g.Add(Pad{{0, 0, 0, 0}, {0, extra, 0, 0}}, {x});
    g.Out(Nhwc(g, g.Relu(g.Sum(padded, g.Conv(x, inputs + extra, Same(trial % 2 == 0 ? 1 : 3))))));
    CHECK(StepsOf(CheckFloats(g).info) == "cpu:conv2d");
  }
}

TEST_CASE("Winograd's convolutions of any size and padding") {
  std::map<std::string, int> chosen;
  for (int trial = 0; trial < 60; ++trial) {
    const auto axis = [] { return WindowAxis{3, 1, 1, RandomInt(0, 3), RandomInt(0, 3)}; };
    const int64_t largest = trial % 2 == 0 ? 7 : 22;
    TestGraph g;
    Value* x = Nchw(g, g.In({RandomInt(1, 2), RandomInt(3, largest), RandomInt(3, largest), RandomInt(12, 50)}));
    g.Out(Nhwc(g, g.Conv(x, RandomInt(12, 70), {{axis(), axis()}, 1, {-0.5, 3}})));
    const Plan plan = Must(ReadKilnFile(CheckFloats(g).bytes));
    ++chosen[plan.steps.at(0).kernel];
  }
  CHECK(chosen["winograd2_conv"] >= 3);
  CHECK(chosen["winograd4_conv"] >= 3);
}

TEST_CASE("depthwise windows slide over rows of every width, and past both edges") {
  for (int trial = 0; trial < 200; ++trial) {
    const int64_t size = trial % 2 == 0 ? 3 : 5;
    const auto axis = [&] {
      return WindowAxis{size, RandomInt(1, 2), 1, RandomInt(0, size), RandomInt(size - 1, size)};
    };
    const Shape shape = {1, trial % 3 == 0 ? 8 * RandomInt(1, 5) : RandomInt(2, 40), RandomInt(1, 4), RandomInt(1, 36)};
    const Conv2D conv{{axis(), axis()}, shape[1]};
    TestGraph floats;
    floats.Out(floats.Conv(floats.In(shape), shape[1], conv));
    CheckFloats(floats);
    TestGraph bytes;
    BytesOut(bytes, bytes.QuantizedConv(BytesIn(bytes, shape), shape[1], conv, 1));
    CheckBytes(bytes);
  }
}

TEST_CASE("a large depthwise map goes to its 1x1 convolution in bands") {
  int64_t banded = 0;  // A count of cycles decides, and with few channels it is close.
  for (int trial = 0; trial < 6; ++trial) {
    const int64_t channels = RandomInt(17, 24);
    TestGraph g;
    Value* x = Nchw(g, g.In({RandomInt(1, 2), RandomInt(120, 130), RandomInt(120, 130), channels}));
    Value* y = g.Conv(WithTail(g, g.Conv(x, channels, Same(3, 1, channels)), trial), channels, Same(1));
    g.Out(Nhwc(g, trial % 2 == 0 ? g.Sum(x, y) : g.Add(Concat{1}, {x, y})));
    banded += CountOf(CheckFloats(g), "bands");
  }
  CHECK(banded >= 3);
  TestGraph g;
  Value* map = g.QuantizedConv(BytesIn(g, {1, 34, 181, 183}), 34, Same(3, 1, 34), 0.004F);
  BytesOut(g, g.QuantizedConv(map, 3, Same(1), 1));
  CHECK(CountOf(CheckBytes(g), "bands") == 1);
}

TEST_CASE("convolutions read slices where they lie and write their parts of a concat") {
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t half = RandomInt(2, 30);
    TestGraph g;
    Value* x = Nchw(g, g.In({RandomInt(1, 2), RandomInt(2, 7), RandomInt(2, 9), 2 * half}));
    Value* a = g.Conv(Channels(g, x, 1, half, 2), RandomInt(1, 40), Same(1));
    Value* b = g.Conv(Channels(g, x, half, half), half, SomeConv(trial, half));
    g.Out(Nhwc(g, g.Add(Concat{1}, {a, Channels(g, x, 0, half, 2), g.Relu(b)})));
    CHECK(StepsOf(CheckFloats(g).info) == "cpu:conv2d cpu:concat cpu:conv2d");
  }
  TestGraph g;
  Value* x = Nchw(g, BytesIn(g, {2, 5, 6, 19}));
  Value* a = g.Rounded(g.QuantizedConv(Channels(g, x, 3, 8), 21, Same(1), 1), 0.02F);
  Value* b = g.Rounded(g.QuantizedConv(Channels(g, x, 9, 10), 5, Same(3), 1), 0.02F);
  g.Out(Nhwc(g, g.Add(Concat{1}, {a, b})));
  CHECK(CountOf(CheckBytes(g), "copy") == 0);
}

TEST_CASE("a shuffle that splits even and odd channels takes no transpose") {
  TestGraph g;
  Value* x = g.Conv(g.In({1, 3, 6, 5}), 12, Same(3));
  Value* pairs = g.Add(Transpose{{1, 0, 2}}, {g.Add(Reshape{{6, 2, 30}}, {x})});
  Value* halves = g.Add(Reshape{{2, 1, 6, 6, 5}}, {pairs});
  const auto half = [&](int64_t index) {
    return g.Add(Reshape{{1, 6, 6, 5}}, {g.Add(Slice{{index, 0, 0, 0, 0}, Shape(5, 1), {1, 1, 6, 6, 5}}, {halves})});
  };
  g.Out(Nhwc(g, g.Add(Concat{1}, {half(0), g.Conv(half(1), 6, Same(1))})));
  CHECK(StepsOf(CheckFloats(g).info) == "cpu:conv2d cpu:concat cpu:conv2d");
}

TEST_CASE("every step that is shared among threads gives the same bytes as on one") {
  TestGraph g;
  Value* x = g.In({2, 24, 37, 41});
  Value* map = g.Conv(g.Conv(x, 40, Same(3)), 40, Same(5, 2, 40));
  g.Out(g.Add(Pool2D{Pool2D::Kind::kMax, Same(3).window}, {map}));
  g.Out(g.Add(Binary{Binary::Kind::kMul}, {x, g.In({2, 24, 1, 1})}));
  g.Out(g.Add(Resample{3, 2, std::vector<int64_t>(82, 7), std::vector<float>(82, 0.5)}, {x}));
  for (const Op& op : std::vector<Op>{Softmax{3}, LayerNorm{2, 0.1F}, Unary{Unary::Kind::kExp}}) g.Out(g.Add(op, {x}));
  g.Out(g.Add(Dense{}, {g.In({1, 700}), g.RandomConst({300, 700}), g.RandomConst({300})}));
  g.Out(g.Add(MatMul{}, {g.In({3, 50, 40}), g.In({3, 40, 60})}));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Artifact artifact = CheckFloatsOn(g.graph, inputs);

  const auto pool = std::make_shared<BackwardsPool>(2);
  const std::vector<Tensor> expected = RunOn(pool, artifact.bytes, inputs);
  CHECK(pool->tasks >= 2 * 10);
  const std::shared_ptr<ThreadPool> threads = Must(ThreadPool::Create(3));
  for (int run = 0; run < 10; ++run) REQUIRE(RunOn(threads, artifact.bytes, inputs) == expected);
}

TEST_CASE("a profile times every step of a real run") {
  TestGraph g;
  g.Out(g.Add(Softmax{1}, {g.Conv(g.In({1, 3, 9, 9}), 8, Same(3))}));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Artifact artifact = Must(Compile(std::move(g.graph)));
  Session session = Must(Must(Program::Load(artifact.bytes)).CreateSession());
  Tensor result(artifact.info.outputs[0].type);
  std::vector<std::chrono::nanoseconds> times(artifact.info.steps.size(), std::chrono::nanoseconds(-1));
  Must(session.Profile(std::array{inputs[0].bytes()}, std::array{result.mutable_bytes()}, times));
  CHECK(result == RunFile(artifact.bytes, inputs)[0]);
  CHECK(std::ranges::min(times).count() >= 0);
  ExpectError(session.Profile(std::array{inputs[0].bytes()}, std::array{result.mutable_bytes()}, {}), {"steps"});
}

TEST_CASE("a concat may start with a constant") {
  TestGraph g;
  Value* shifted = g.Add(Slice{{0, 0}, {1, 1}, {4, 3}}, {g.In({4, 4})});
  g.Out(g.Add(Concat{1}, {g.RandomConst({4, 1}), shifted}));
  CheckFloats(g);
}

}  // namespace kiln::test

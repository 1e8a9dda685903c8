// Every kernel, on every instruction set that this processor has, against the reference evaluator.
#include "targets/cpu_check.h"

namespace kiln::test {
namespace {

NetInfo CheckedInfo(const TestGraph& g) { return CheckFloats(g).info; }

// The padding may be wider than the window, which leaves some outputs without any tap.
WindowAxis RandomAxis(int64_t input_size) {
  WindowAxis axis{RandomInt(1, 4), RandomInt(1, 3), RandomInt(1, 3), RandomInt(0, 3), RandomInt(0, 3)};
  axis.pad_after = std::max(axis.pad_after, axis.extent() - input_size - axis.pad_before);
  return axis;
}

Shape RandomShape() {
  Shape shape(RandomInt(0, 5));
  for (int64_t& size : shape) size = RandomInt(1, 4);
  if (!shape.empty()) shape[RandomInt(0, std::ssize(shape) - 1)] = RandomInt(1, 37);
  return shape;
}

Shape WithSomeOnes(Shape shape) {
  for (int64_t& size : shape) size = RandomInt(0, 2) == 0 ? 1 : size;
  return shape;
}

}  // namespace

TEST_CASE("dense layers of every tile height and remainder of channels") {
  for (int64_t rows = 1; rows <= 13; ++rows) {
    for (const int64_t outputs : {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 121}) {
      TestGraph g;
      const int64_t depth = RandomInt(1, 40);
      g.Out(g.Add(Dense{{-2, 1.5}}, {g.In({rows, depth}), g.RandomConst({outputs, depth}), g.RandomConst({outputs})}));
      CheckedInfo(g);
    }
  }
}

TEST_CASE("convolutions with any window, groups and residual") {
  for (int trial = 0; trial < 600; ++trial) {
    const bool depthwise = trial % 3 == 0;
    const int64_t groups = depthwise ? RandomInt(2, 70) : trial % 3 == 1 ? 1 : RandomInt(2, 3);
    const Shape shape = {RandomInt(1, 2), groups * (depthwise ? 1 : RandomInt(1, 9)), RandomInt(1, 11),
                         RandomInt(1, 11)};
    TestGraph g;
    Value* conv = g.Conv(g.In(shape), groups * (depthwise ? 1 : RandomInt(1, 40)),
                         {{RandomAxis(shape[2]), RandomAxis(shape[3])}, groups});
    if (trial % 2 == 0)
      conv = g.Relu(g.Sum(conv, g.Add(Transpose{NhwcToNchw()}, {g.In(Permute(conv->shape(), NchwToNhwc()))})));
    g.Out(conv);
    CheckedInfo(g);
  }
}

TEST_CASE("pools with any window") {
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape = {RandomInt(1, 2), RandomInt(1, 20), RandomInt(1, 9), RandomInt(1, 9)};
    const Pool2D pool{trial % 2 == 0 ? Pool2D::Kind::kMax : Pool2D::Kind::kMean,
                      {RandomAxis(shape[2]), RandomAxis(shape[3])}};
    TestGraph g;
    g.Out(g.Add(pool, {g.In(shape)}));
    CheckedInfo(g);
  }
}

TEST_CASE("arithmetic with any broadcast") {
  for (int trial = 0; trial < 300; ++trial) {
    const Shape shape = RandomShape();
    TestGraph g;
    Value* a = g.In(WithSomeOnes(shape));
    Value* b = trial % 5 == 0 ? g.RandomConst(WithSomeOnes(shape)) : g.In(WithSomeOnes(shape));
    g.Out(g.Add(Binary{static_cast<Binary::Kind>(trial % 9), {-0.7, 50}}, {a, b}));
    CheckedInfo(g);
  }
}

TEST_CASE("functions, clamps, minimum and maximum treat NaN and infinity as the reference does") {
  const Tensor special = Floats({11}, {NAN, 1, INFINITY, -INFINITY, 0, -2, 0.5, 3, NAN, -0.25, 2});
  TestGraph g;
  Value* x = g.In({11});
  for (int kind = 0; kind <= static_cast<int>(Unary::Kind::kTanh); ++kind)
    g.Out(g.Add(Unary{static_cast<Unary::Kind>(kind)}, {x}));
  g.Out(g.Add(Clamp{{-1, 2}}, {x}));
  Value* reversed = g.Add(Slice::Reversing({11}, 0), {x});
  for (const Binary::Kind kind : {Binary::Kind::kMin, Binary::Kind::kMax}) g.Out(g.Add(Binary{kind}, {x, reversed}));
  CheckFloatsOn(g.graph, {special});
}

TEST_CASE("reductions and softmax along any axes") {
  for (int trial = 0; trial < 300; ++trial) {
    const Shape shape = RandomShape();
    Reduce reduce{static_cast<Reduce::Kind>(trial % 5)};
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (RandomInt(0, 1) == 0) reduce.axes.push_back(axis);
    }
    TestGraph g;
    Value* x = g.In(shape);
    // Close to 1, so that a sum cannot cancel to nothing, nor a product overflow.
    g.Out(g.Add(reduce, {g.Add(Unary{Unary::Kind::kExp}, {g.Add(Clamp{{-0.1, 0.1}}, {x})})}));
    if (!shape.empty()) {
      const int64_t axis = RandomInt(0, std::ssize(shape) - 1);
      Resample resample{axis, 3};
      for (int64_t tap = 3 * RandomInt(1, 5); tap > 0; --tap) {
        resample.indices.push_back(RandomInt(0, shape[axis] - 1));
        resample.weights.push_back(static_cast<float>(RandomInt(1, 9)));
      }
      for (const Op& op : std::vector<Op>{Softmax{axis}, LayerNorm{axis, 1e-3F}, resample}) g.Out(g.Add(op, {x}));
    }
    CheckedInfo(g);
  }
}

TEST_CASE("data movement of every element size") {
  for (int trial = 0; trial < 300; ++trial) {
    const Shape shape = WithRank(RandomShape(), 1);
    const int64_t rank = std::ssize(shape);
    Permutation permutation;
    Slice slice = Slice::Whole(shape);
    Pad pad{.value = 3};
    for (int64_t axis = 0; axis < rank; ++axis) {
      permutation.insert(permutation.begin() + RandomInt(0, axis), axis);
      slice.start[axis] = RandomInt(0, shape[axis] - 1);
      slice.step[axis] = RandomInt(1, 2) * (RandomInt(0, 2) == 0 ? -1 : 1);
      slice.shape[axis] =
          1 + (slice.step[axis] > 0 ? shape[axis] - 1 - slice.start[axis] : -slice.start[axis]) / slice.step[axis];
      pad.before.push_back(RandomInt(0, 1));
      pad.after.push_back(RandomInt(0, 2));
    }
    TestGraph g;
    const TensorType type{std::array{DType::kFloat32, DType::kUInt8, DType::kInt16, DType::kInt64}[trial % 4], shape};
    Value* x = Must(g.graph.AddInput("x", type));
    for (const Op& op : std::vector<Op>{Transpose{permutation}, slice, pad}) g.Out(g.Add(op, {x}));
    g.Out(g.Add(Take{rank - 1, {shape.back() - 1, 0, 0, RandomInt(0, shape.back() - 1)}}, {x}));
    Shape column = shape;
    column.push_back(1);
    Shape repeated = shape;
    repeated.push_back(3);
    g.Out(g.Add(Expand{repeated}, {g.Add(Reshape{column}, {x})}));
    g.Out(g.Add(Concat{RandomInt(0, rank - 1)}, {x, g.Const(Random(type, 100)), x}));
    CheckFloatsOn(g.graph, {Random(type, 100)});
  }
}

TEST_CASE("every function, over the range where it bends") {
  TestGraph g;
  Value* x = g.In({203});
  for (int kind = 0; kind <= static_cast<int>(Unary::Kind::kTanh); ++kind)
    g.Out(g.Add(Unary{static_cast<Unary::Kind>(kind)}, {x}));
  for (const float scale : {1.0F, 9.0F}) CheckFloatsOn(g.graph, {Random(x->type(), scale)});
}

TEST_CASE("weights that are not constants, and batched products") {
  for (int trial = 0; trial < 60; ++trial) {
    TestGraph g;
    const int64_t groups = RandomInt(1, 3);
    const int64_t outputs = groups * RandomInt(1, 20);
    const int64_t depth = RandomInt(1, 9);
    g.Out(g.Add(Same(3, 2, groups), {g.In({1, groups * depth, 5, 4}), g.In({outputs, depth, 3, 3}), g.In({outputs})}));
    g.Out(g.Add(Dense{}, {g.In({3, depth}), g.RandomConst({outputs, depth}), g.In({outputs})}));
    g.Out(g.Add(MatMul{}, {g.In({trial % 3 == 0 ? 1 : 4, RandomInt(1, 8), depth}),
                           g.In({trial % 3 == 1 ? 1 : 4, depth, outputs})}));
    CheckedInfo(g);
  }
}

TEST_CASE("integer arithmetic, comparisons, selection, ranking and casts of every element type") {
  using enum Binary::Kind;
  for (int trial = 0; trial < 140; ++trial) {
    const DType dtype = kAllDTypes[trial % std::size(kAllDTypes)];
    const Shape shape = WithRank(RandomShape(), 1);
    TestGraph g;
    Value* a = Must(g.graph.AddInput("a", {dtype, shape}));
    Value* b = Must(g.graph.AddInput("b", {dtype, WithSomeOnes(shape)}));
    for (int kind = 0; kind < 4; ++kind)
      g.Out(g.Add(Select{}, {g.Add(Compare{static_cast<Compare::Kind>(kind)}, {b, a}), a, b}));
    for (const DType to : kAllDTypes) g.Out(g.Add(Convert{to}, {a}));
    for (const bool largest : {false, true}) g.Out(g.Add(TopIndices{0, RandomInt(1, shape[0]), largest}, {a}));
    for (const Binary::Kind kind : {kMin, kMax}) g.Out(g.Add(Binary{kind}, {a, b}));
    for (const Reduce::Kind kind : {Reduce::Kind::kMin, Reduce::Kind::kMax}) g.Out(g.Add(Reduce{kind, {0}}, {a}));
    if (dtype != DType::kBool && dtype != DType::kFloat32) {
      Value* divisor = g.Add(Binary{kMax}, {b, g.Const(CastTo(Floats(Shape(shape.size(), 1), {3}), dtype))});
      for (const Binary::Kind kind : {kAdd, kSub, kMul, kDiv, kRemainder}) g.Out(g.Add(Binary{kind}, {a, divisor}));
      for (const Reduce::Kind kind : {Reduce::Kind::kSum, Reduce::Kind::kProduct}) g.Out(g.Add(Reduce{kind, {0}}, {a}));
    }
    const std::vector inputs = {Random(a->type(), trial % 2 == 0 ? 3 : 300), Random(b->type(), 3)};
    CHECK(RunFile(Must(Compile(g.graph.Clone())).bytes, inputs) == Must(Evaluate(g.graph, inputs)));
  }
}

TEST_CASE("a mean of uint64 is unsigned") {
  TestGraph g;
  g.Out(g.Add(Reduce{Reduce::Kind::kMean, {0}}, {Must(g.graph.AddInput("x", {DType::kUInt64, {2}}))}));
  const std::vector inputs = {Tensor::Of<uint64_t>({2}, {uint64_t{1} << 63, 0})};
  CHECK(RunFile(Must(Compile(std::move(g.graph))).bytes, inputs)[0] == Tensor::Of<uint64_t>({1}, {uint64_t{1} << 62}));
}

TEST_CASE("a bad index or divisor at run time is an error that names the step") {
  TestGraph g;
  Value* index = Must(g.graph.AddInput("index", {DType::kInt32, {1}}));
  g.Out(g.Add(Gather{0}, {g.Const(Floats({3, 2}, {1, 2, 3, 4, 5, 6})), index}, "pick"));
  g.Out(g.Add(Binary{Binary::Kind::kDiv}, {index, index}, "ratio"));
  Session session = Must(Must(Program::Load(Must(Compile(std::move(g.graph))).bytes)).CreateSession());
  const auto run = [&](int32_t value) { return session.Run(std::vector{Tensor::Of<int32_t>({1}, {value})}); };
  CHECK(Must(run(-1))[0] == Floats({1, 2}, {5, 6}));
  ExpectError(run(3), {"'pick'", "index"});
  ExpectError(run(0), {"'ratio'", "zero"});
}

TEST_CASE("a layer that is used many times has its weights stored once") {
  TestGraph g;
  Value* weights = g.RandomConst({64, 64}, 0.2F);
  Value* bias = g.RandomConst({64});
  Value* state = g.In({1, 64});
  for (int step = 0; step < 10; ++step) state = g.Add(Dense{}, {state, weights, bias});
  g.Out(state);
  CHECK(std::ssize(Must(Compile(g.graph.Clone())).bytes) < 2 * weights->type().byte_size());
}

TEST_CASE("a long transpose works in strips") {
  TestGraph g;
  g.Out(g.Add(Transpose{{0, 2, 1}}, {g.In({2, 3, 301})}));
  CheckedInfo(g);
}

TEST_CASE("pixels are normalised in either layout") {
  const int64_t axis = GENERATE(1, 3);
  TestGraph g;
  Value* image = Must(g.graph.AddInput("image", {DType::kUInt8, {2, 3, 5, 3}, Quantization::PerTensor(0.5, 7)}));
  g.Out(g.Add(Normalize{axis, {1, 20, 30}, {2, -3, 50}}, {image}));
  CheckedInfo(g);
}

TEST_CASE("a residual block needs no transpose, and no step for its add") {
  TestGraph g;
  Value* stem = g.Relu(g.Conv(g.In({1, 3, 8, 8}), 16, Same(3)));
  Value* block = g.Relu(g.Sum(stem, g.Conv(g.Relu(g.Conv(stem, 16, Same(3, 1, 16))), 16, Same(1))));
  g.Out(g.Add(Reshape{{1, 16}}, {g.Add(Reduce{Reduce::Kind::kMean, {2, 3}}, {block})}));
  CHECK(StepsOf(CheckedInfo(g)) == "cpu:conv2d cpu:conv2d cpu:conv2d cpu:reduce");
}

TEST_CASE("contiguous slices and concats take no step") {
  TestGraph g;
  Value* x = g.In({4, 16});
  Value* joined = g.Add(Concat{0}, {g.Add(Unary{Unary::Kind::kExp}, {x}), g.Relu(x)});
  g.Out(g.Add(Slice{{3, 0}, {1, 1}, {2, 16}}, {joined}));
  const NetInfo info = CheckedInfo(g);
  CHECK(StepsOf(info) == "cpu:unary cpu:clamp");
  CHECK(info.memory[0].bytes == 512);
}

TEST_CASE("outputs may be inputs, constants, repeated, empty, or read again") {
  TestGraph g;
  Value* x = g.In({5});
  Value* relu = g.Relu(x);
  for (Value* output : {x, g.RandomConst({2}), relu, relu, g.Sum(relu, relu), g.Add(Slice{{0}, {1}, {0}}, {x})})
    g.Out(output);
  g.In({0, 2});
  CheckedInfo(g);
}

TEST_CASE("the FFT of any length agrees with the sum that defines it") {
  for (const int64_t length : {1, 2, 3, 8, 10, 12, 49, 64, 97, 360, 400, 512}) {
    for (const int64_t parts : {1, 2}) {
      TestGraph g;
      g.Out(g.Add(Fft{RandomInt(0, 1) == 0 ? length : length / 2 + 1}, {g.In({3, length, parts})}));
      CheckFloats(g);
    }
  }
}

}  // namespace kiln::test

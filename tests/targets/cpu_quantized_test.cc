// The CPU's integer kernels. Every instruction set must give the same bytes.
#include <cmath>

#include "kiln/ir/evaluate.h"
#include "kiln/ir/print.h"
#include "runtime/cpu/instruction_sets.h"
#include "support.h"

namespace kiln::test {
namespace {

TensorType RandomBytesType(Shape shape, float scale) {
  const bool is_signed = RandomInt(0, 1) == 0;
  const auto zero_point = static_cast<int32_t>(RandomInt(64, 192) - (is_signed ? 128 : 0));
  return {is_signed ? DType::kInt8 : DType::kUInt8, std::move(shape), Quantization::PerTensor(scale, zero_point)};
}

Value* BytesIn(TestGraph& g, Shape shape) {
  return Must(g.graph.AddInput("x", RandomBytesType(std::move(shape), 1.0F / 128)));
}

void BytesOut(TestGraph& g, Value* value) {
  const TensorType type = RandomBytesType(value->shape(), static_cast<float>(RandomInt(10, 30)) / 1013);
  Must(g.graph.SetEncoding(value, type.dtype, type.quantization));
  g.Out(value);
}

// The reference computes in floats, so where a sum lands almost on a tie it may round the other way.
NetInfo Check(const TestGraph& g) {
  INFO(ToText(g.graph));
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : InputInfo(g.graph)) inputs.push_back(Random(input.type, 128));
  const Artifact artifact = Must(Compile(g.graph.Clone()));
  const std::vector<Tensor> outputs = RunFile(artifact.bytes, inputs);
  for (const kernels::KernelSet* set : cpu::UsableKernelSets())
    REQUIRE(RunFile(artifact.bytes, inputs, {set->name}) == outputs);

  const std::vector<Tensor> expected = Must(Evaluate(g.graph, inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    int64_t different = 0;
    for (int64_t k = 0; k < outputs[i].size(); ++k) {
      const int steps = std::abs(static_cast<int8_t>(outputs[i].bytes()[k] - expected[i].bytes()[k]));
      different += steps > 1 ? outputs[i].size() + 2 : steps;
    }
    REQUIRE(different <= 1 + outputs[i].size() / 100);
  }
  return artifact.info;
}

bool StaysInBytes(const NetInfo& info) { return std::ranges::count(info.steps, "convert", &StepInfo::op) == 0; }

}  // namespace

TEST_CASE("quantised convolutions with any window and groups stay in integers") {
  for (int trial = 0; trial < 300; ++trial) {
    const bool depthwise = trial % 3 == 0;
    const int64_t groups = depthwise ? RandomInt(2, 40) : trial % 3;
    const auto axis = [] {
      return WindowAxis{RandomInt(1, 3), RandomInt(1, 2), RandomInt(1, 2), RandomInt(0, 3), RandomInt(0, 3)};
    };
    TestGraph g;
    Value* x =
        BytesIn(g, {RandomInt(1, 2), groups * (depthwise ? 1 : RandomInt(1, 19)), RandomInt(5, 9), RandomInt(5, 9)});
    Value* conv = g.QuantizedConv(x, groups * (depthwise ? 1 : RandomInt(1, 35)),
                                  {{axis(), axis()}, groups, trial % 2 == 0 ? Range{} : Range{0, 0.9}}, 1);
    if (trial % 5 == 0) {  // One scale and a zero point, as in legacy uint8 models.
      const TensorType weights = RandomBytesType(conv->producer().input(1)->shape(), 0.003F);
      g.graph.SetInput({&conv->producer(), 1}, g.Const(Random(weights, 128)));
    }
    BytesOut(g, conv);
    const NetInfo info = Check(g);
    CHECK((StaysInBytes(info) && info.bits == 8));
  }
}

TEST_CASE("a quantised layer runs its activation, scale and shift before its one rounding") {
  using enum Unary::Kind;
  for (int trial = 0; trial < 120; ++trial) {
    const int64_t channels = RandomInt(2, 40);
    TestGraph g;
    Value* y = g.QuantizedConv(BytesIn(g, {1, channels, 5, 7}), channels,
                               trial % 3 == 0 ? Same(3, 1, channels) : Same(trial % 3 == 1 ? 1 : 3), 1);
    Must(g.graph.SetEncoding(y, DType::kFloat32, std::nullopt));
    const auto with_constant = [&](Binary::Kind kind) {
      y = g.Add(Binary{kind}, {y, g.RandomConst({1, channels, 1, 1})});
    };
    if (const int activation = trial % 8; activation < 6) {
      y = g.Add(Unary{std::array{kSigmoid, kSilu, kHardSwish, kGelu, kGeluTanh, kTanh}[activation]}, {y});
    } else if (activation == 6) {
      with_constant(Binary::Kind::kPRelu);
    } else {
      y = g.Add(Clamp{{0, 0.7}}, {y});
    }
    if (trial % 5 > 1) with_constant(Binary::Kind::kMul);
    if (trial % 5 > 0) with_constant(Binary::Kind::kAdd);
    BytesOut(g, y);
    Check(g);
  }
}

TEST_CASE("an integer sum that lands on a tie rounds to even, above and below zero") {
  TestGraph g;
  Value* x = Must(g.graph.AddInput("x", {DType::kInt8, {6, 1}, Quantization::PerTensor(1, 0)}));
  const Tensor weights =
      Tensor::Of<int8_t>({2}, {1, 1}).ViewAs({DType::kInt8, {2, 1}, Quantization{{0.5, 0.25}, {0, 0}}});
  g.Out(g.Rounded(g.Add(Dense{}, {x, g.Const(weights), g.Const(Floats({2}, {0, 0.25}))}), 1, 1));
  const Artifact artifact = Must(Compile(std::move(g.graph)));
  for (const kernels::KernelSet* set : cpu::UsableKernelSets()) {
    const std::vector inputs = {Tensor::Of<int8_t>({6, 1}, {1, 3, 5, -1, -3, -7})};
    CHECK(ToVector(RunFile(artifact.bytes, inputs, {set->name})[0]) ==
          std::vector<float>{0, 0, 2, 1, 2, 2, 0, 0, -2, 0, -4, -2});
  }
}

TEST_CASE("the largest products sum without saturating, and a dead filter keeps a huge bias") {
  constexpr int64_t kDepth = 4096;
  TestGraph g;
  Value* x = Must(g.graph.AddInput("x", {DType::kUInt8, {1, kDepth}, Quantization::PerTensor(1, 0)}));
  const Tensor weights = Tensor::Of({2 * kDepth}, std::vector<int8_t>(2 * kDepth, -128))
                             .ViewAs({DType::kInt8, {2, kDepth}, Quantization{{0x1p-20, 0x1p-60}, {0, 0}}});
  const Tensor bias =
      Tensor::Of<int32_t>({2}, {0, 1 << 30}).ViewAs({DType::kInt32, {2}, Quantization{{1, 0x1p-25}, {0, 0}}});
  g.Out(g.Rounded(g.Add(Dense{}, {x, g.Const(weights), g.Const(bias)}), 1.5));
  const std::vector inputs = {Tensor::Of({1, kDepth}, std::vector<uint8_t>(kDepth, 255))};
  CHECK(ToVector(RunFile(Must(Compile(std::move(g.graph))).bytes, inputs)[0]) == std::vector<float>{-127.5, 31.5});
}

TEST_CASE("quantised arithmetic, pools, functions and movement stay in bytes") {
  for (int trial = 0; trial < 60; ++trial) {
    const Shape shape = {1, RandomInt(1, 20), 4, RandomInt(3, 9)};
    TestGraph g;
    Value* x = BytesIn(g, shape);
    Value* y = BytesIn(g, trial % 2 == 0 ? shape : Shape{1, shape[1], 1, 1});
    for (const Binary::Kind kind : {Binary::Kind::kAdd, Binary::Kind::kSub, Binary::Kind::kMul, Binary::Kind::kMax}) {
      BytesOut(g, g.Add(Binary{kind, {-1, 1.5}}, {y, x}));
    }
    for (const Op& op :
         std::vector<Op>{Pool2D{Pool2D::Kind::kMax, Same(3, 2).window}, Pool2D{Pool2D::Kind::kMean, Same(3).window},
                         Unary{Unary::Kind::kSigmoid}, Clamp{Range::Relu()}}) {
      BytesOut(g, g.Add(op, {x}));
    }
    g.Out(g.Add(Pad{{0, 0, 1, 0}, {0, 1, 0, 0}, 0.3F}, {g.Add(Concat{2}, {x, x})}));
    CHECK(StaysInBytes(Check(g)));
  }
}

TEST_CASE("a quantised op without an integer kernel runs in float between conversions") {
  TestGraph g;
  Value* x = BytesIn(g, {3, 7});
  Value* wide = g.Rounded(g.Add(Convert{}, {x}), 0.001F, 5, DType::kInt16);
  Value* along_axis = g.Add(Unary{Unary::Kind::kNeg}, {wide});
  Must(g.graph.SetEncoding(along_axis, DType::kInt8, Quantization{{0.01F, 0.02F, 0.03F}, {1, 2, 3}}));
  BytesOut(g, g.Add(Softmax{1}, {along_axis}));
  BytesOut(g, g.Add(Concat{0}, {x, BytesIn(g, {1, 7})}));
  BytesOut(g, g.Add(Convert{}, {x}));
  CHECK_FALSE(StaysInBytes(Check(g)));
}

}  // namespace kiln::test

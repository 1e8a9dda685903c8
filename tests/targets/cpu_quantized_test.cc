// The CPU's integer kernels. Every instruction set must give the same bytes.
#include "targets/cpu_check.h"

namespace kiln::test {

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
      TensorType weights = RandomBytesType(conv->producer().input(1)->shape(), 0.003F);
      if (trial % 10 == 0)
        weights = {DType::kUInt8, weights.shape, Quantization::PerTensor(0.001F, trial % 20 == 0 ? 0 : 255)};
      g.graph.SetInput({&conv->producer(), 1}, g.Const(Random(weights, 128)));
    }
    BytesOut(g, conv);
    const Artifact artifact = CheckBytes(g);
    CHECK((StaysInBytes(artifact) && artifact.info.bits == 8));
  }
}

TEST_CASE("an integer sum that lands on a tie rounds to even, above and below zero") {
  TestGraph g;
  Value* x = Must(g.graph.AddInput("x", {DType::kInt8, {6, 1}, Quantization::PerTensor(1, 0)}));
  const Tensor weights =
      Tensor::Of<int8_t>({2}, {1, 1}).ViewAs({DType::kInt8, {2, 1}, Quantization{{0.5, 0.25}, {0, 0}}});
  g.Out(g.Rounded(g.Add(Dense{}, {x, g.Const(weights), g.Const(Floats({2}, {0, 0.25}))}), 1, 1));
  const Artifact artifact = Must(Compile(std::move(g.graph)));
  for (const kernels::InstructionSet& set : kernels::UsableInstructionSets()) {
    const std::vector inputs = {Tensor::Of<int8_t>({6, 1}, {1, 3, 5, -1, -3, -7})};
    CHECK(ToVector(RunFile(artifact.bytes, inputs, {set.name})[0]) ==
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
    CHECK(StaysInBytes(CheckBytes(g)));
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
  CHECK_FALSE(StaysInBytes(CheckBytes(g)));
}

}  // namespace kiln::test

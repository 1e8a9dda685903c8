#include "kiln/passes/passes.h"

#include <cmath>

#include "kiln/ir/evaluate.h"
#include "support.h"

namespace kiln::test {
namespace {

using enum Binary::Kind;

// Runs the pass, checks the results against the graph as it was, and returns the ops that are left.
std::string After(const Pass& pass, TestGraph& g) {
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const std::vector<Tensor> expected = Must(Evaluate(g.graph, inputs));
  Must(PassManager().Add(pass).Run(g.graph));
  ExpectClose(Must(Evaluate(g.graph, inputs)), expected, 1e-5);
  return OpsOf(g.graph);
}

Value* Nchw(TestGraph& g, Value* map) { return g.Add(Transpose{NhwcToNchw()}, {map}); }
Value* Nhwc(TestGraph& g, Value* map) { return g.Add(Transpose{NchwToNhwc()}, {map}); }

}  // namespace

TEST_CASE("constant expressions fold") {
  TestGraph g;
  Value* constant = g.Add(Transpose{{1, 0}}, {g.Sum(g.RandomConst({3, 2}), g.RandomConst({1, 2}))});
  g.Out(g.Sum(g.In({2, 3}), constant));
  g.Out(g.Relu(constant));
  CHECK(After(FoldConstants(), g) == "binary");
}

TEST_CASE("dead code goes, and unused inputs stay") {
  TestGraph g;
  g.Out(g.Relu(g.In({2})));
  g.Sum(g.Relu(g.In({2})), g.RandomConst({2}));
  CHECK(After(EliminateDeadCode(), g) == "clamp");
  CHECK(g.graph.order().size() == 4);
}

TEST_CASE("a batch norm and an activation fold into the convolution, whose own bias is scaled too") {
  const int64_t groups = GENERATE(1, 4);
  TestGraph g;
  Value* conv = g.Conv(g.In({1, 4, 5, 5}), 4, Same(3, 1, groups), "conv");
  Value* scaled = g.Add(Binary{kMul}, {g.RandomConst({1, 4, 1, 1}, 3), conv});
  g.Out(g.Add(Clamp{{-1, 0.5}}, {g.Relu(g.Sum(scaled, g.RandomConst({1, 4, 1, 1})))}));
  CHECK(After(Optimize(), g) == "conv2d");
  CHECK(g.graph.outputs()[0]->input()->producer().name == "conv");
}

TEST_CASE("a constant on either side folds into a dense layer, except as a dividend") {
  const Binary::Kind kind = GENERATE(kAdd, kSub, kMul, kDiv);
  const bool constant_first = GENERATE(false, true);
  const int64_t constants = GENERATE(1, 3);
  TestGraph g;
  Value* dense = g.Add(Dense{}, {g.In({2, 5}), g.RandomConst({3, 5}), g.RandomConst({3})});
  Value* constant = g.RandomConst({1, constants});
  g.Out(g.Add(Binary{kind}, constant_first ? std::vector{constant, dense} : std::vector{dense, constant}));
  CHECK(After(Optimize(), g) == (kind == kDiv && constant_first ? "dense binary" : "dense"));
}

TEST_CASE("nothing folds into a convolution when that would change a result") {
  TestGraph g;
  Value* conv = g.Conv(g.In({1, 3, 3, 3}), 3, Same(1));
  SECTION("an activation lies in between") {
    g.Out(g.Sum(g.Relu(conv), g.RandomConst({1, 3, 1, 1})));
    CHECK(After(Optimize(), g) == "conv2d binary");
  }
  SECTION("the constant varies along another axis of the same size") {
    g.Out(g.Sum(conv, g.RandomConst({1, 1, 1, 3})));
    CHECK(After(Optimize(), g) == "conv2d binary");
  }
  SECTION("the result is also an output") {
    g.Out(conv);
    g.Out(g.Relu(conv));
    CHECK(After(Optimize(), g) == "conv2d clamp");
  }
  SECTION("the result is rounded") {
    Must(g.graph.SetEncoding(conv, DType::kUInt8, Quantization::PerTensor(0.25, 128)));
    g.Out(g.Relu(conv));
    CHECK(After(Optimize(), g) == "conv2d clamp");
  }
}

TEST_CASE("only zeros around the map fold into a convolution, and never into a pool") {
  TestGraph g;
  Value* x = g.In({1, 2, 5, 6});
  const Pad zeros{{0, 0, 0, 1}, {0, 0, 2, 3}};
  SECTION("zeros") {
    g.Out(g.Conv(g.Add(zeros, {x}), 3, Same(3, 2)));
    CHECK(After(Optimize(), g) == "conv2d");
  }
  SECTION("ones") {
    g.Out(g.Conv(g.Add(Pad{zeros.before, zeros.after, 1}, {x}), 3, Same(3)));
    CHECK(After(Optimize(), g) == "pad conv2d");
  }
  SECTION("channels") {
    g.Out(g.Conv(g.Add(Pad{{0, 1, 0, 0}, {0, 0, 0, 0}}, {x}), 3, Same(3)));
    CHECK(After(Optimize(), g) == "pad conv2d");
  }
  SECTION("a mean pool") {
    g.Out(g.Add(Pool2D{Pool2D::Kind::kMean, Same(3).window}, {g.Add(zeros, {x})}));
    CHECK(After(Optimize(), g) == "pad pool2d");
  }
}

TEST_CASE("reversed channels fold into an ungrouped convolution") {
  const int64_t groups = GENERATE(1, 3);
  TestGraph g;
  g.Out(g.Conv(g.Add(Slice::Reversing({1, 3, 4, 4}, 1), {g.In({1, 3, 4, 4})}), 3, Same(3, 1, groups)));
  CHECK(After(Optimize(), g) == (groups == 1 ? "conv2d" : "slice conv2d"));
}

TEST_CASE("a pad and reversed channels fold into the first convolution of an NHWC model too") {
  TestGraph g;
  Value* bgr = g.Add(Slice::Reversing({1, 4, 5, 3}, 3), {g.In({1, 4, 5, 3})});
  g.Out(g.Conv(Nchw(g, g.Add(Pad{{0, 1, 0, 0}, {0, 2, 3, 0}}, {bgr})), 2, Same(3)));
  CHECK(After(Optimize(), g) == "transpose conv2d");
}

TEST_CASE("transposes cancel through a channel shuffle") {
  TestGraph g;
  Value* groups = g.Add(Reshape{{2, 2, 3, 4, 5}}, {Nchw(g, g.In({2, 4, 5, 6}))});
  g.Out(Nhwc(g, g.Add(Reshape{{2, 6, 4, 5}}, {g.Add(Transpose{{0, 2, 1, 3, 4}}, {groups})})));
  CHECK(After(SimplifyLayout(), g) == "take");
}

TEST_CASE("transposes between convolutions cancel through every op that can be permuted") {
  TestGraph g;
  Value* a = Nhwc(g, g.Conv(Nchw(g, g.In({1, 5, 6, 3})), 4, Same(3)));
  Value* b = Nhwc(g, g.Conv(Nchw(g, a), 4, Same(1)));
  Value* gate = g.Add(Reduce{Reduce::Kind::kMean, {1, 2}}, {b});
  Value* joined = g.Add(Concat{3}, {g.Add(Binary{kMul}, {gate, a}), g.Add(Softmax{3}, {g.Sum(a, b)})});
  Value* padded = g.Add(Pad{{0, 1, 0, 2}, {0, 0, 3, 0}, 0.5}, {joined});
  Value* sliced = g.Add(Slice{{0, 5, 0, 1}, {1, -2, 1, 3}, {1, 3, 9, 2}}, {padded});
  g.Out(Nhwc(g, g.Conv(Nchw(g, g.Add(Normalize{3, {1, 2}, {3, 4}}, {sliced})), 2, Same(1))));
  CHECK(After(SimplifyLayout(), g) ==
        "transpose conv2d conv2d reduce binary binary softmax concat pad slice normalize conv2d transpose");
}

TEST_CASE("a transpose stays put when moving it would save nothing") {
  TestGraph g;
  g.Out(g.Sum(g.Add(Transpose{{1, 0}}, {g.In({2, 3})}), g.In({3, 2})));
  CHECK(After(SimplifyLayout(), g) == "transpose binary");
}

TEST_CASE("a sinking transpose keeps the rounding of the op that it passes") {
  TestGraph g;
  Value* rounded = g.Relu(g.Add(Transpose{{1, 0}}, {g.In({2, 3})}));
  Must(g.graph.SetEncoding(rounded, DType::kUInt8, Quantization::PerTensor(0.25, 3)));
  g.Out(rounded);
  CHECK(After(SimplifyLayout(), g) == "clamp transpose");
}

TEST_CASE("a scale folds into the layer after it, and so does a shift unless that layer pads") {
  const int64_t groups = GENERATE(1, 2, 4);
  const int64_t size = GENERATE(1, 3);
  TestGraph g;
  Value* shifted = g.Add(Binary{kSub}, {g.In({1, 4, 5, 5}), g.RandomConst({1, 4, 1, 1})});
  g.Out(g.Conv(g.Add(Binary{kMul}, {g.Const(Floats({1, 4, 1, 1}, {0.5, -1, 2, 0.75})), shifted}), 8,
               Same(size, 1, groups)));
  CHECK(After(Optimize(), g) == (size == 1 ? "conv2d" : "binary conv2d"));
}

TEST_CASE("a bias and an activation reach a dense layer through a reshape") {
  TestGraph g;
  Value* dense = g.Add(Dense{}, {g.Add(Reshape{{6, 4}}, {g.In({2, 3, 4})}), g.RandomConst({5, 4}), g.RandomConst({5})});
  Value* tokens = g.Relu(g.Sum(g.Add(Reshape{{2, 3, 5}}, {dense}), g.RandomConst({1, 1, 5})));
  g.Out(g.Sum(tokens, g.RandomConst({1, 3, 1})));
  CHECK(After(Optimize(), g) == "reshape dense reshape binary");
}

TEST_CASE("common subexpressions merge, also once their constants have") {
  TestGraph g;
  Value* x = g.In({3});
  const auto branch = [&](float offset) {
    return g.Add(Unary{Unary::Kind::kExp}, {g.Sum(x, g.Const(Floats({1}, {offset})))});
  };
  g.Out(g.Add(Concat{0}, {branch(1), branch(1), branch(2), g.Rounded(branch(1), 0.5)}));
  CHECK(After(EliminateCommonSubexpressions(), g) == "binary unary binary unary unary concat");
}

TEST_CASE("spelt-out activations are recognised, and near misses are not") {
  TestGraph g;
  Value* x = g.Add(Binary{kMul}, {g.In({64}), g.In({64})});
  const auto k = [&](float value) { return g.Const(Floats({1}, {value})); };
  const auto op = [&](Binary::Kind kind, Value* a, Value* b) { return g.Add(Binary{kind}, {a, b}); };
  const auto f = [&](Unary::Kind kind, Value* a) { return g.Add(Unary{kind}, {a}); };
  const auto found = [&](Value* y) -> std::string_view {
    g.Out(y);
    if (After(Optimize(), g) != "binary unary") return "nothing";
    return Name(Producer<Unary>(g.graph.outputs()[0]->input())->kind);
  };
  const auto erf_term = [&](Value* scaled) { return op(kAdd, f(Unary::Kind::kErf, scaled), k(1)); };
  const auto relu6 = [&](float top) { return g.Add(Clamp{{0, top}}, {op(kAdd, x, k(3))}); };

  SECTION("SiLU") { CHECK(found(op(kMul, f(Unary::Kind::kSigmoid, x), x)) == "silu"); }
  SECTION("SiLU as a quotient") {
    CHECK(found(op(kDiv, x, op(kAdd, k(1), f(Unary::Kind::kExp, f(Unary::Kind::kNeg, x))))) == "silu");
  }
  SECTION("hard-swish") { CHECK(found(op(kDiv, op(kMul, x, relu6(6)), k(6))) == "hard_swish"); }
  SECTION("GELU") { CHECK(found(op(kMul, op(kMul, x, erf_term(op(kDiv, x, k(std::sqrt(2.0F))))), k(0.5))) == "gelu"); }
  SECTION("GELU, halved first") {
    CHECK(found(op(kMul, op(kMul, k(0.5), x), erf_term(op(kMul, x, k(std::sqrt(0.5F)))))) == "gelu");
  }
  SECTION("GELU with tanh") {
    Value* inner = op(kMul, k(0.7978845608F), op(kAdd, x, op(kMul, k(0.044715F), op(kPow, x, k(3)))));
    CHECK(found(op(kMul, op(kMul, x, k(0.5)), op(kAdd, k(1), f(Unary::Kind::kTanh, inner)))) == "gelu_tanh");
  }
  SECTION("another slope") { CHECK(found(op(kMul, x, f(Unary::Kind::kSigmoid, op(kMul, x, k(1.001F))))) == "nothing"); }
  SECTION("a clamp far out") {
    CHECK(found(op(kMul, g.Add(Clamp{{.max = 1e4}}, {x}), f(Unary::Kind::kSigmoid, x))) == "nothing");
  }
  SECTION("a rounding inside") {
    CHECK(found(op(kMul, x, g.Rounded(f(Unary::Kind::kSigmoid, x), 0.01F))) == "nothing");
  }
}

TEST_CASE("a spelt-out layer norm is recognised") {
  TestGraph g;
  Value* x = g.In({3, 8});
  const auto k = [&](float value) { return g.Const(Floats({1, 1}, {value})); };
  const auto op = [&](Binary::Kind kind, Value* a, Value* b) { return g.Add(Binary{kind}, {a, b}); };
  const auto mean = [&](Value* value, int64_t axis = 1) { return g.Add(Reduce{Reduce::Kind::kMean, {axis}}, {value}); };
  const auto deviation = [&](int64_t axis) {
    return g.Add(Unary{Unary::Kind::kSqrt}, {op(kAdd, mean(op(kPow, op(kSub, x, mean(x)), k(2)), axis), k(1e-3F))});
  };
  SECTION("PyTorch's") {
    g.Out(op(kDiv, op(kSub, x, mean(x)), deviation(1)));
    CHECK(After(Optimize(), g) == "layer_norm");
  }
  SECTION("Keras's") {
    Value* centred = op(kSub, x, mean(x));
    Value* variance = g.Relu(op(kSub, mean(op(kMul, centred, centred)), op(kMul, mean(centred), mean(centred))));
    Value* reciprocal = op(kDiv, k(1), g.Add(Unary{Unary::Kind::kSqrt}, {op(kAdd, variance, k(1e-3F))}));
    g.Out(op(kMul, centred, op(kMul, reciprocal, g.RandomConst({1, 8}))));
    CHECK(After(Optimize(), g) == "layer_norm binary");
  }
  SECTION("TensorFlow's") {
    Value* scale = op(kMul, op(kDiv, k(1), deviation(1)), g.RandomConst({1, 8}));
    g.Out(op(kAdd, op(kMul, x, scale), op(kSub, g.RandomConst({1, 8}), op(kMul, mean(x), scale))));
    CHECK(After(Optimize(), g) == "layer_norm binary binary");
  }
  SECTION("a variance along another axis") {
    g.Out(op(kDiv, op(kSub, x, mean(x)), deviation(0)));
    CHECK_THAT(After(Optimize(), g), !Catch::Contains("layer_norm"));
  }
}

TEST_CASE("a gather with constant indices becomes a take or a slice, and slices merge") {
  TestGraph g;
  Value* x = g.In({2, 6});
  const auto gather = [&](Value* value, const std::vector<int64_t>& indices) {
    return g.Add(Gather{1}, {value, g.Const(Tensor::Of({std::ssize(indices)}, indices))});
  };
  g.Out(gather(gather(x, {-1, 3, 1}), {1, 2}));
  g.Out(gather(x, {0, 0, 4}));
  CHECK(After(Optimize(), g) == "slice take");
}

TEST_CASE("quantise and dequantise pairs become encodings of the ops between them") {
  TestGraph g;
  const auto pair = [&](Value* real, float scale) {
    Value* rounded = g.Rounded(g.Add(Convert{}, {real}), scale, 3);
    Value* plain = g.Add(Reinterpret{{DType::kInt8, real->shape()}}, {rounded});
    return g.Add(Convert{}, {g.Add(Reinterpret{rounded->type()}, {plain})});
  };
  Value* conv = pair(g.Relu(g.Conv(Nchw(g, pair(g.In({1, 4, 4, 2}), 0.01F)), 3, Same(3))), 0.02F);
  g.Out(pair(g.Add(Reshape{{48}}, {pair(g.Sum(conv, conv), 0.03F)}), 0.03F));
  CHECK(After(Optimize(), g) == "convert transpose conv2d binary reshape");
  for (const Node* node : g.graph.order()) {
    if (node->is<Conv2D>() || node->is<Binary>())
      CHECK((node->input()->type().quantization && node->result()->type().quantization));
  }
}

TEST_CASE("movement that moves nothing goes") {
  TestGraph g;
  Value* x = g.Add(Transpose{{1, 0, 2}}, {g.In({1, 2, 3})});
  Value* empty = g.Add(Slice{{0, 0, 0}, {1, 1, 1}, {2, 1, 0}}, {x});
  Value* same = g.Add(Slice::Whole({2, 1, 3}), {g.Add(Concat{2}, {empty, g.Add(Pad{{0, 0, 0}, {0, 0, 0}}, {x})})});
  g.Out(g.Add(Reshape{{1, 2, 3}}, {same}));
  CHECK(After(SimplifyLayout(), g).empty());
}

}  // namespace kiln::test

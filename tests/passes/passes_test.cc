#include "kiln/passes/passes.h"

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

TEST_CASE("movement that moves nothing goes") {
  TestGraph g;
  Value* x = g.Add(Transpose{{1, 0, 2}}, {g.In({1, 2, 3})});
  Value* empty = g.Add(Slice{{0, 0, 0}, {1, 1, 1}, {2, 1, 0}}, {x});
  Value* same = g.Add(Slice::Whole({2, 1, 3}), {g.Add(Concat{2}, {empty, g.Add(Pad{{0, 0, 0}, {0, 0, 0}}, {x})})});
  g.Out(g.Add(Reshape{{1, 2, 3}}, {same}));
  CHECK(After(SimplifyLayout(), g).empty());
}

}  // namespace kiln::test

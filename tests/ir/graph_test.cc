#include "kiln/ir/evaluate.h"
#include "kiln/ir/print.h"
#include "kiln/ir/rewrite.h"
#include "support.h"

namespace kiln::test {
namespace {

constexpr Unary kNeg{Unary::Kind::kNeg};
constexpr Unary kAbs{Unary::Kind::kAbs};

// An op with two results, defined outside the library as a target's would be.
struct SplitSigns {
  static constexpr OpInfo kInfo = {.name = "test.split_signs"};
  static StatusOr<std::vector<TensorType>> InferTypes(Types inputs) { return std::vector{inputs[0], inputs[0]}; }
  static void Evaluate(Tensors inputs, std::span<Tensor> results) {
    Clamp{{.min = 0}}.Evaluate(inputs, results[0]);
    Clamp{{.max = 0}}.Evaluate(inputs, results[1]);
  }
};

}  // namespace

TEST_CASE("types are inferred as nodes are added, and a failure passes through nested calls") {
  Graph graph;
  const auto x = graph.AddInput("x", {DType::kFloat32, {2, 3}});
  CHECK(Must(graph.Add(Transpose{{1, 0}}, {x}))->shape() == Shape{3, 2});
  ExpectError(graph.AddOutput("y", graph.Add(kNeg, {graph.Add(Reshape{{5}}, {x})})), {"cannot reshape 2x3 to 5"});
  ExpectError(graph.Add(kNeg, {x, x}), {"2 operands"});
  ExpectError(Graph().Add(kNeg, {x}), {"another graph"});
  ExpectError(graph.AddInput("image", {DType::kFloat32, {2, 3}}, Layout::kNchw), {"rank 4"});
  CHECK(graph.outputs().empty());
}

TEST_CASE("the order follows from the structure, not from the order of creation") {
  const auto build = [](bool abs_first) {
    TestGraph g;
    Value* x = g.In({2});
    Value* first = g.Add(abs_first ? kAbs : kNeg, {x});
    Value* second = g.Add(abs_first ? kNeg : kAbs, {x});
    g.Out(abs_first ? g.Sum(second, first) : g.Sum(first, second));
    return ToText(g.graph);
  };
  CHECK(build(true) == build(false));
}

TEST_CASE("a clone shares weights and nothing else") {
  TestGraph g;
  Value* weights = g.Const(Floats({2}, {10, 20}));
  const Node& split = g.Add(SplitSigns{}, {g.In({2})})->producer();
  g.Out(g.Sum(split.result(1), weights));

  Graph clone = g.graph.Clone();
  CHECK(ToText(clone) == ToText(g.graph));
  CHECK(clone.Twin(weights)->constant()->bytes().data() == weights->constant()->bytes().data());
  Must(clone.InsertOnEdge({clone.outputs()[0], 0}, kNeg));

  const std::vector inputs = {Floats({2}, {1, -2})};
  CHECK(ToVector(Must(Evaluate(g.graph, inputs))[0]) == std::vector<float>{10, 18});
  CHECK(ToVector(Must(Evaluate(clone, inputs))[0]) == std::vector<float>{-10, -18});
}

TEST_CASE("inserting on an edge leaves the value's other uses alone") {
  TestGraph g;
  Value* x = g.In({1});
  Value* product = g.Add(Binary{Binary::Kind::kMul}, {x, x});
  g.Out(product);
  g.Out(x);
  Must(g.graph.InsertOnEdge({&product->producer(), 1}, kNeg));

  const std::vector<Tensor> outputs = Must(Evaluate(g.graph, std::vector{Floats({1}, {3})}));
  CHECK(ToVector(outputs[0])[0] == -9);
  CHECK(ToVector(outputs[1])[0] == 3);
  CHECK(x->uses().size() == 3);
}

TEST_CASE("the verifier finds cycles, wrong types and foreign values") {
  TestGraph g;
  Value* first = g.Add(kNeg, {g.In({2})}, "first");
  Value* second = g.Add(kAbs, {first});
  g.Out(second);
  Must(Verify(g.graph));

  TestGraph other;
  const Use edge{&first->producer(), 0};
  g.graph.SetInput(edge, second);
  ExpectError(Verify(g.graph), {"cycle"});
  g.graph.SetInput(edge, g.In({3}));
  ExpectError(Verify(g.graph), {"'first'", "float32[2]", "float32[3]"});
  g.graph.SetInput(edge, other.In({2}));
  ExpectError(Verify(g.graph), {"'first'", "another graph"});
}

TEST_CASE("an encoding rounds a result without changing its op") {
  TestGraph g;
  Value* rounded = g.Add(kNeg, {g.In({3})});
  Must(g.graph.SetEncoding(rounded, DType::kInt8, Quantization::PerTensor(0.5, 1)));
  Value* moved = g.Add(Reshape{{3, 1}}, {rounded});
  g.Out(g.Add(kNeg, {moved}));

  CHECK(moved->type() == rounded->type().WithShape({3, 1}));
  CHECK(Must(Evaluate(g.graph, std::vector{Floats({3}, {0.3, -1.1, 100})}))[0] == Floats({3, 1}, {0.5, -1, 64.5}));
  ExpectError(g.graph.SetEncoding(rounded, DType::kInt32, std::nullopt), {"cannot be stored"});
}

TEST_CASE("no walk recurses on the depth of the graph") {
  TestGraph g;
  Value* value = g.In({1});
  for (int i = 0; i < 200001; ++i) value = *g.graph.Add(kNeg, {value});
  g.Out(value);
  CHECK(ToVector(Must(Evaluate(g.graph.Clone(), std::vector{Floats({1}, {2})}))[0])[0] == -2);

  g.graph.SetInput({g.graph.outputs()[0], 0}, g.graph.inputs()[0]->result());
  g.graph.EraseIfDead(value->producer());
  CHECK(g.graph.order().size() == 2);
}

TEST_CASE("a graph prints as text and as Graphviz, and names stay text") {
  TestGraph g;
  Value* sum = g.Add(Binary{Binary::Kind::kAdd, {0, 6}}, {g.In({2}), g.Const(Floats({2}, {1, 2.5}))}, "a\"];\n\\N&lt;");
  sum->producer().device = "cpu";
  g.Out(sum);

  CHECK(ToText(g.graph) ==
        "%0 = input() {type=float32[2]} : float32[2] 'x0'\n"
        "%1 = constant() {value=[1, 2.5]} : float32[2]\n"
        R"(%2 = binary(%0, %1) {kind=add, clamp.min=0, clamp.max=6} : float32[2] 'a"];\x0a\N&lt;' on cpu)"
        "\noutput(%2) 'y0'\n");
  CHECK_THAT(ToGraphviz(g.graph),
             Catch::Contains(R"([label="binary\na\"];\\x0a\\N&amp;lt;\non cpu\nconstant float32[2]")"));
}

TEST_CASE("ops compare by their fields") {
  CHECK(Op(Same(3)) == Op(Same(3)));
  CHECK_FALSE(Op(Same(3)) == Op(Same(3, 2)));
  CHECK_FALSE(Op(Copy{}) == Op(SplitSigns{}));
}

TEST_CASE("the pass manager reports each pass and blames the one that breaks the graph") {
  TestGraph g;
  Value* y = g.Add(kNeg, {g.In({2})});
  g.Out(y);

  std::vector<std::string> seen;
  PassManager passes([&](const Pass& pass, const Graph&, std::chrono::nanoseconds) { seen.push_back(pass.name); });
  passes.Add({"harmless", [](Graph&) { return OkStatus(); }});
  passes.Add({"harmful", [&](Graph& graph) {
                graph.SetInput({&y->producer(), 0}, y);
                return OkStatus();
              }});
  ExpectError(passes.Run(g.graph), {"pass 'harmful'", "cycle"});
  CHECK(seen == std::vector<std::string>{"harmless"});
  ExpectError(PassManager().Add({"throws", [](Graph&) -> Status { throw std::runtime_error("oops"); }}).Run(g.graph),
              {"oops"});
}

TEST_CASE("a pattern that never settles or changes a type is an error") {
  TestGraph g;
  g.Out(g.Add(kNeg, {g.In({2})}, "neg"));
  const auto again = +[](NodeRef<Unary> node, Rewriter& rewriter) -> Match {
    return rewriter.Replace(node, rewriter.Add(*node, {node.input()}));
  };
  const auto resize = +[](NodeRef<Unary> node, Rewriter& rewriter) -> Match {
    return rewriter.Replace(node, rewriter.Constant(Floats({1}, {0})));
  };
  ExpectError(RewritePass("again", {again}).run(g.graph), {"'again'", "never settle"});
  ExpectError(RewritePass("resize", {resize}).run(g.graph), {"'neg'", "float32[1]"});
}

}  // namespace kiln::test

#include "kiln/driver/compare.h"

#include "support.h"

namespace kiln::test {
namespace {

// The layer at which a compiled file parts from a float network.
std::string Parting(const Graph& graph, const Artifact& artifact, Tensors inputs) {
  const Program reference = Must(Program::Load(Must(Compile(graph.Clone(), Options({{"no-fusion", "true"}}))).bytes));
  const Comparison comparison = Must(ComparePrograms(reference, inputs, Must(Program::Load(artifact.bytes)), inputs));
  return comparison.parts_at ? comparison.layers[*comparison.parts_at].name : "nowhere";
}

}  // namespace

TEST_CASE("a comparison allows for channels that quantisation has centred") {
  TestGraph g;
  Value* far_from_zero =
      g.Add(Same(3, 1, 8), {g.In({1, 8, 16, 16}), g.RandomConst({8, 1, 3, 3}), g.RandomConst({8}, 20)}, "first");
  g.Out(g.Conv(far_from_zero, 8, Same(1), "last"));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Artifact artifact = Must(Compile(g.graph.Clone(), {}, CalibrateOn({inputs, RandomInputs(g.graph)})));
  CHECK(Parting(g.graph, artifact, inputs) == "nowhere");
}

TEST_CASE("a comparison waits for a concat whose parts are written in place") {
  TestGraph g;
  Value* x = g.In({1, 8, 16, 16});
  Value* first = g.Conv(x, 24, Same(1), "first");
  g.Out(g.Conv(g.Add(Concat{1}, {first, g.Conv(first, 8, Same(3), "second")}, "both"), 8, Same(1), "last"));
  CHECK(Parting(g.graph, Must(Compile(g.graph.Clone())), RandomInputs(g.graph)) == "nowhere");
}

TEST_CASE("a comparison pairs a fused layer with its last result, in a map of one pixel and in a lone value") {
  TestGraph g;
  Value* map =
      g.Relu(g.Conv(g.Relu(g.Conv(g.In({1, 64, 3, 3}), 64, {Window::Square({3})}, "first")), 64, Same(1), "second"));
  g.Out(g.Sum(g.Conv(map, 1, Same(1), "score"), g.Const(Floats({1, 1, 1, 1}, {3}))));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Program parsed = Must(Program::Load(Must(Compile(g.graph.Clone(), Options({{"stop-after", "parsed"}}))).bytes));
  const Program compiled = Must(Program::Load(Must(Compile(g.graph.Clone())).bytes));
  CHECK_FALSE(Must(ComparePrograms(parsed, inputs, compiled, inputs)).parts_at);
}

TEST_CASE("a comparison blames a wrong layer, and not the partial sums of a sound one") {
  const Tensor weights = Random({.shape = {64, 64, 1, 1}}), bias({.shape = {64}});
  // The mean itself never leaves the KPU, so only its parts can be seen.
  const auto network = [&](const Tensor& first_weights) {
    TestGraph g;
    Value* map = g.Add(Same(1), {g.In({1, 64, 8, 8}), g.Const(first_weights), g.Const(bias)}, "conv");
    Value* mean = g.Add(Reduce{Reduce::Kind::kMean, {2, 3}}, {map}, "mean");
    g.Out(g.Add(Same(1), {mean, g.Const(weights), g.Const(bias)}, "last"));
    return std::move(g.graph);
  };
  // On a hill, the sums of neighbours resemble the map.
  std::vector<Tensor> inputs = {Random({.shape = {1, 64, 8, 8}})};
  const auto height = [](int at) { return static_cast<float>(at % 8 * (7 - at % 8)) / 4; };
  for (int i = 0; i < inputs[0].size(); ++i) inputs[0].mutable_values<float>()[i] += height(i) * height(i / 8);

  const Artifact kmodel =
      Must(Compile(network(weights), {.target = "k210", .quantization = {.check = false}}, CalibrateOn({inputs})));
  CHECK(Parting(network(weights), kmodel, inputs) == "nowhere");
  CHECK(Parting(network(Random(weights.type())), kmodel, inputs) == "conv");
}

}  // namespace kiln::test

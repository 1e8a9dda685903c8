#include "kiln/driver/compare.h"

#include "support.h"

namespace kiln::test {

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

  const Program kmodel =
      Must(Program::Load(Must(Compile(network(weights), {.target = "k210"}, CalibrateOn({inputs}))).bytes));
  const auto parting = [&](Graph graph) {
    const Program reference = Must(Program::Load(Must(Compile(std::move(graph))).bytes));
    const Comparison comparison = Must(ComparePrograms(reference, inputs, kmodel, inputs));
    return comparison.parts_at ? comparison.layers[*comparison.parts_at].name : "nowhere";
  };
  CHECK(parting(network(weights)) == "nowhere");
  CHECK(parting(network(Random(weights.type()))) == "conv");
}

}  // namespace kiln::test

// The quantiser on graphs that no written test foresees.
#include "kiln/base/similarity.h"
#include "kiln/ir/print.h"
#include "quantize/equalize.h"
#include "quantize/quantize_on.h"
#include "random_graph.h"
#include "schedule/devices.h"

namespace kiln::test {
namespace {

// A random graph between two layers, the first with uneven channels.
Graph Sandwich(bool rounds) {
  RandomGraph random(rounds);
  TestGraph& g = random.g;
  Value* input = g.graph.inputs()[0]->result();
  const std::vector<Use> uses = input->CopyUses();
  Value* uneven = UnevenConv(g, input, 3, Same(3), 0.4F);
  for (const Use use : uses) g.graph.SetInput(use, uneven);
  Node& last = *g.graph.outputs()[0];
  g.graph.RedefineOutput(last, g.Conv(last.input(), 2, Same(RandomInt(0, 1) * 2 + 1)), Layout::kNone);
  if (RandomInt(0, 1) == 0) g.graph.RedefineOutput(*g.graph.outputs()[1], last.input(), Layout::kNone);
  g.graph.EraseDeadNodes();
  return std::move(g.graph);
}

}  // namespace

TEST_CASE("equalisation keeps the meaning of random graphs") {
  const Machine machine = CpuMachine();
  int changed = 0;
  for (int trial = 0; trial < 300; ++trial) {
    Graph graph = Sandwich(false);
    CAPTURE(trial, ToText(graph));
    const std::vector<Tensor> inputs = RandomInputs(graph);
    const std::vector<Tensor> expected = Must(Evaluate(graph, inputs));
    Must(AssignDevices(machine).run(graph));
    const Node& first = *graph.inputs()[0]->result()->uses()[0].node;
    const Tensor weights = *first.input(1)->constant();
    const Selection selection = Must(SelectNodes(graph, machine, {}, [](const Node&) { return true; }));
    Must(Equalize(graph, machine, {}, selection, ReferenceCalibration(std::vector(12, inputs[0])).get()));
    const std::vector<Tensor> actual = Must(Evaluate(graph, inputs));
    for (size_t i = 0; i < actual.size(); ++i) {
      const Similarity similarity = Similarity::Of(ToVector(actual[i]), ToVector(expected[i]));
      REQUIRE(similarity.noise <= 1e-8 * (similarity.signal + 1));
    }
    changed += *first.input(1)->constant() == weights ? 0 : 1;
  }
  CHECK(changed > 30);
}

TEST_CASE("random graphs compile with calibration, and the file does what the quantised graph does") {
  std::vector<double> errors;
  for (int trial = 0; trial < 300; ++trial) {
    const Graph graph = Sandwich(trial % 2 == 0);
    CAPTURE(trial, ToText(graph));
    const std::vector<Tensor> inputs = RandomInputs(graph);
    CompileHooks hooks = CalibrateOn({inputs, RandomInputs(graph)});
    std::vector<Tensor> expected;
    hooks.on_pass = [&](const Pass& pass, const Graph& current, std::chrono::nanoseconds) {
      if (pass.name == "quantize") expected = Must(Evaluate(current, inputs));
    };
    const Artifact artifact = Must(Compile(graph.Clone(), {.jobs = 1}, hooks));
    // A tie may be rounded the other way, which moves a few values by a step or so.
    const std::vector<Tensor> actual = RunFile(artifact.bytes, inputs);
    for (size_t i = 0; i < actual.size(); ++i) {
      REQUIRE(actual[i].type() == OutputInfo(graph)[i].type);
      REQUIRE(Similarity::Of(ToVector(actual[i]), ToVector(expected[i])).snr_db() > 25);
    }
    errors.push_back(artifact.quantization.value_or(QuantizationReport{}).outputs.at(0).error);
  }
  std::ranges::sort(errors);
  CHECK(errors[errors.size() / 2] < 0.02);
}

}  // namespace kiln::test

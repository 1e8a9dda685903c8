// Every way of running a graph, on seeded random ones. KILN_TEST_SCALE multiplies their number.
#include "generated_source.h"
#include "kiln/check/check.h"
#include "scale.h"
#include "targets/cpu_check.h"

namespace kiln::test {
namespace {

size_t Scaled(size_t count) { return static_cast<size_t>(std::ceil(static_cast<double>(count) * Scale())); }

}  // namespace

TEST_CASE("random graphs agree with the reference on the CPU, in both memory modes", "[random]") {
  const char* goal = GENERATE("speed", "memory");
  const CheckSummary summary = Must(CheckTarget(Options({{"optimize", goal}}), 1, Scaled(200)));
  CHECK(summary.refused == 0);
  CHECK(summary.agreed == 2 * Scaled(200));
}

TEST_CASE("random graphs agree with the reference in integer arithmetic, packed for each core", "[random]") {
  uint64_t seed = 1;
  for (const char* cpu : {"cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc"}) {
    for (const char* goal : {"speed", "memory"}) {
      INFO(cpu << ", " << goal);
      const CheckSummary summary = Must(CheckTarget(Options({{"cpu", cpu}, {"optimize", goal}}), seed, Scaled(25)));
      CHECK(summary.agreed == 2 * Scaled(25));
      seed += Scaled(25);
    }
  }
}

TEST_CASE("random graphs agree with the reference in both kmodel versions", "[random]") {
  // Version 3 lacks most operators, so it needs more graphs.
  const auto [format, graphs] = GENERATE(table<std::string, size_t>({{"kmodel-v4", 200}, {"kmodel-v3", 300}}));
  CheckSummary summary = Must(CheckTarget(Options({{"target", "k210"}, {"format", format}}), 1, Scaled(graphs)));
  CHECK(summary.agreed > Scaled(50));
  CHECK(summary.steps["kpu"] > 0);
}

TEST_CASE("random graphs give the same on every instruction set and on threads", "[random]") {
  for (uint64_t seed = 1; seed <= Scaled(200); ++seed) {
    INFO("seed " << seed);
    const Graph graph = kiln::RandomGraph(seed);
    const std::vector<Tensor> inputs = RandomInputs(graph);
    // As in CheckTarget, since a small output may be the difference of large values.
    float largest = 1;
    const std::vector<Tensor> expected = Must(Evaluate(graph, inputs, [&](const Node& node, Tensors results) {
      if (!NeedsDevice(node) || results[0].dtype() != DType::kFloat32) return;
      for (const float value : results[0].values<float>()) largest = std::max(largest, std::abs(value));
    }));
    const Artifact artifact = Must(Compile(graph.Clone()));
    for (const kernels::InstructionSet& set : kernels::UsableInstructionSets()) {
      INFO(set.name);
      const std::vector<Tensor> outputs = RunFile(artifact.bytes, inputs, {set.name});
      for (size_t i = 0; i < outputs.size(); ++i) {
        REQUIRE(std::ranges::equal(outputs[i].values<float>(), expected[i].values<float>(),
                                   [&](float a, float b) { return std::abs(a - b) <= 1e-4F * largest; }));
      }
    }
    ExpectSameOnThreads(artifact.bytes, inputs);
  }
}

TEST_CASE("random graphs give the runtime's results as generated source", "[random]") {
  for (uint64_t seed = 1; seed <= Scaled(12); ++seed) {
    INFO("seed " << seed);
    const Graph graph = kiln::RandomGraph(seed);
    const std::vector<Tensor> inputs = RandomInputs(graph);
    const CompileOptions options = Options({{"optimize", seed % 4 < 2 ? "speed" : "memory"}});
    const CompileHooks hooks = seed % 2 == 0 ? CalibrateOn({inputs, RandomInputs(graph)}) : CompileHooks{};
    const Artifact artifact = Must(Compile(graph.Clone(), options, hooks));
    Session session = Must(Must(Program::Load(artifact.bytes, {"portable"})).CreateSession());
    GeneratedSource source(graph, options, hooks);
    for (const std::vector<Tensor>& call : {inputs, RandomInputs(graph), RandomInputs(graph)})
      ExpectClose(source.Run(call), Must(session.Run(call)), 1e-5);
  }
}

}  // namespace kiln::test

// Shortcuts and hosts' settings that must not show in a result.
#include <cfenv>
#include <cmath>

#include "generated_source.h"
#include "kiln/ir/evaluate.h"

namespace kiln::test {
namespace {

Graph WinogradLayer() {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 64, 24, 24}), 64, Same(3)));
  return std::move(g.graph);
}

bool UsesWinograd(const Artifact& artifact) {
  return std::ranges::any_of(artifact.plan->steps,
                             [](const Step& step) { return step.kernel.starts_with("winograd"); });
}

}  // namespace

TEST_CASE("a NaN or an infinity spoils only the results whose window holds it") {
  const Graph graph = WinogradLayer();
  std::vector<Tensor> inputs = RandomInputs(graph);
  inputs[0].mutable_values<float>()[24 * 9 + 9] = GENERATE(NAN, INFINITY);
  const Artifact artifact = Must(Compile(graph.Clone()));
  REQUIRE(UsesWinograd(artifact));
  const Tensor result = RunFile(artifact.bytes, inputs)[0];
  CHECK(std::ranges::count_if(result.values<float>(), [](float x) { return !std::isfinite(x); }) == 64 * 9);
  ExpectClose(result, Must(Evaluate(graph, inputs))[0], 1e-4);
}

TEST_CASE("a file holds plain weights, and source for the least memory has no Winograd") {
  constexpr size_t kWeightBytes = sizeof(float) * 64 * 64 * 9;
  const Artifact file = Must(Compile(WinogradLayer()));
  REQUIRE(UsesWinograd(file));
  CHECK(file.bytes.size() < kWeightBytes * 11 / 10);
  CHECK_FALSE(UsesWinograd(Must(Compile(WinogradLayer(), Options({{"format", "cpp"}, {"optimize", "memory"}})))));

  const Graph graph = WinogradLayer();
  const std::vector<Tensor> inputs = RandomInputs(graph);
  ExpectClose(GeneratedSource(graph, {}).Run(inputs), Must(Evaluate(graph, inputs)), 1e-4);
}

TEST_CASE("the host's rounding mode changes nothing, and is restored") {
  TestGraph g;
  g.Out(g.Conv(g.Relu(g.Conv(g.In({1, 3, 6, 6}), 8, Same(3))), 4, Same(1)));
  std::vector<std::vector<Tensor>> samples(10);
  std::ranges::generate(samples, [&] { return RandomInputs(g.graph); });
  GeneratedSource source(g.graph, {}, CalibrateOn(samples));
  const auto results = [&] {
    const Bytes file = Must(Compile(g.graph.Clone(), {}, CalibrateOn(samples))).bytes;
    return std::tuple(file, RunFile(file, samples[0]), source.Run(samples[0]));
  };
  const auto nearest = results();
  const int mode = GENERATE(FE_UPWARD, FE_TOWARDZERO);
  std::fesetround(mode);
  const bool is_same = results() == nearest;
  const int afterwards = std::fegetround();
  const volatile float one = 1, tiny = 1e-10F;  // On x86, fegetround need not speak for SSE.
  const volatile bool is_directed = one + tiny != one - tiny;
  std::fesetround(FE_TONEAREST);
  CHECK(is_same);
  CHECK(afterwards == mode);
  CHECK(bool{is_directed});
}

#if !defined(__clang__)
TEST_CASE("generated source refuses each unsafe-math flag that the compiler reveals") {
  TestGraph g;
  g.Out(g.Relu(g.In({4})));
  const TempDir dir;
  Must(WriteArtifact(Must(Compile(g.graph.Clone(), {.output_name = "net.cpp"})), dir / "net.cpp"));
  for (const char* flag : {"-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations", "-freciprocal-math"}) {
    CAPTURE(flag);
    CHECK_THAT(SpawnCompiler({"-E", "-DKILN_PORTABLE", flag, dir / "net.cpp"}).err,
               Catch::Contains("compile this file without"));
  }
}
#endif

}  // namespace kiln::test

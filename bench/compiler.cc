// Compile time against the size of the graph, in all and for each pass.
#include <chrono>
#include <map>
#include <string>

#include "support.h"

namespace kiln {
namespace {

StatusOr<Graph> ResidualChain(int64_t nodes) {
  Graph graph;
  StatusOr<Value*> value = graph.AddInput("x", {.shape = {1, 8, 4, 4}});
  for (int64_t added = 0; added < nodes; added += 5) {
    const auto conv =
        graph.Add(Conv2D{}, {value, graph.AddConstant(Filled({8, 8, 1, 1})), graph.AddConstant(Filled({8}))});
    value = graph.Add(Clamp{Range::Relu()}, {graph.Add(Binary{Binary::Kind::kAdd}, {conv, value})});
  }
  KILN_RETURN_IF_ERROR(graph.AddOutput("y", value));
  return graph;
}

Status TimeCompile(benchmark::State& state) {
  KILN_ASSIGN_OR_RETURN(const Graph graph, ResidualChain(state.range(0)));
  std::map<std::string, double> seconds;
  const CompileHooks hooks{.on_pass = [&](const Pass& pass, const Graph&, std::chrono::duration<double> time) {
    seconds[pass.name] += time.count();
  }};
  for ([[maybe_unused]] auto iteration : state) KILN_RETURN_IF_ERROR(Compile(graph.Clone(), {}, hooks).status());
  for (const auto& [pass, total] : seconds) state.counters[pass] = {total, benchmark::Counter::kAvgIterations};
  return OkStatus();
}

void CompileChain(benchmark::State& state) { Report(state, TimeCompile(state)); }

BENCHMARK(CompileChain)->ArgName("nodes")->RangeMultiplier(10)->Range(1000, 100000)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace kiln

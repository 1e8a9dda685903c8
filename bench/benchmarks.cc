// Single layers on each instruction set, and compile time against the size of the graph.
#include <algorithm>
#include <string>

#include <benchmark/benchmark.h>

#include <kiln/driver/compile.h>
#include <kiln/ir/ops.h>
#include <kiln/runtime/program.h>

namespace kiln {
namespace {

Tensor Filled(Shape shape) {
  Tensor tensor(TensorType{.shape = std::move(shape)});
  std::ranges::fill(tensor.mutable_values<float>(), 0.01F);
  return tensor;
}

// NHWC at both ends, so that the time is the kernel's and not a transpose's.
StatusOr<Graph> ConvGraph(int64_t side, int64_t inputs, int64_t outputs, int64_t kernel, int64_t groups) {
  Graph graph;
  const auto x = graph.Add(Transpose{NhwcToNchw()}, {graph.AddInput("x", {.shape = {1, side, side, inputs}})});
  const Conv2D conv{Window::Square({kernel, 1, 1, kernel / 2, kernel / 2}), groups, Range::Relu()};
  const auto y = graph.Add(conv, {x, graph.AddConstant(Filled({outputs, inputs / groups, kernel, kernel})),
                                  graph.AddConstant(Filled({outputs}))});
  KILN_RETURN_IF_ERROR(graph.AddOutput("y", graph.Add(Transpose{NchwToNhwc()}, {y})));
  return graph;
}

Status TimeConv(benchmark::State& state, const std::string& instruction_set) {
  KILN_ASSIGN_OR_RETURN(Graph graph,
                        ConvGraph(state.range(0), state.range(1), state.range(2), state.range(3), state.range(4)));
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, Compile(std::move(graph)));
  KILN_ASSIGN_OR_RETURN(const Program program, Program::Load(artifact.bytes, {instruction_set}));
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
  const Tensor input = Filled(artifact.info.inputs[0].type.shape);
  Tensor output(artifact.info.outputs[0].type);
  const ByteView inputs[] = {input.bytes()};
  const std::span<uint8_t> outputs[] = {output.mutable_bytes()};
  for ([[maybe_unused]] auto iteration : state) KILN_RETURN_IF_ERROR(session.Run(inputs, outputs));
  state.counters["MAC/s"] = {static_cast<double>(artifact.info.steps[0].macs),
                             benchmark::Counter::kIsIterationInvariantRate};
  return OkStatus();
}

Status TimeCompile(benchmark::State& state) {
  Graph graph;
  StatusOr<Value*> value = graph.AddInput("x", {.shape = {1, 8, 4, 4}});
  for (int64_t nodes = 0; nodes < state.range(0); nodes += 5) {
    const auto conv =
        graph.Add(Conv2D{}, {value, graph.AddConstant(Filled({8, 8, 1, 1})), graph.AddConstant(Filled({8}))});
    value = graph.Add(Clamp{Range::Relu()}, {graph.Add(Binary{Binary::Kind::kAdd}, {conv, value})});
  }
  KILN_RETURN_IF_ERROR(graph.AddOutput("y", value));
  for ([[maybe_unused]] auto iteration : state) KILN_RETURN_IF_ERROR(Compile(graph.Clone()).status());
  return OkStatus();
}

void Report(benchmark::State& state, const Status& status) {
  if (!status.ok()) state.SkipWithError(Message(status).c_str());
}

void Conv(benchmark::State& state, const std::string& instruction_set) {
  Report(state, TimeConv(state, instruction_set));
}
void CompileChain(benchmark::State& state) { Report(state, TimeCompile(state)); }

void TypicalLayers(benchmark::internal::Benchmark* layers) {
  layers->ArgNames({"side", "in", "out", "kernel", "groups"})->Unit(benchmark::kMicrosecond);
  layers->Args({96, 3, 16, 3, 1})->Args({32, 16, 16, 3, 1})->Args({8, 64, 64, 3, 1});
  layers->Args({28, 64, 128, 1, 1})->Args({1, 1024, 1000, 1, 1});
  layers->Args({56, 32, 32, 3, 32})->Args({7, 256, 256, 3, 256});
}

BENCHMARK_CAPTURE(Conv, avx2, "avx2")->Apply(TypicalLayers);
BENCHMARK_CAPTURE(Conv, portable, "portable")->Apply(TypicalLayers);
BENCHMARK(CompileChain)->ArgName("nodes")->RangeMultiplier(10)->Range(1000, 100000)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace kiln

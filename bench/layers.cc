// Single layers on each instruction set that this processor has. The time is the step's own, with a warm cache.
#include <chrono>
#include <functional>
#include <string>

#include <kiln/runtime/program.h>

#include "kernels/instruction_sets.h"
#include "support.h"

namespace kiln {
namespace {

struct Case {
  std::string name;
  Shape input;  // NHWC, so that the time is the kernel's and not a transpose's.
  Op op;        // On NCHW.
  Shape weights;
};

Case ConvCase(int64_t side, int64_t inputs, int64_t outputs, int64_t size, int64_t stride = 1, int64_t groups = 1) {
  return {Formatted("%s%dx%d/side:%d/in:%d/out:%d/stride:%d", groups > 1 ? "depthwise" : "conv", size, size, side,
                    inputs, outputs, stride),
          {1, side, side, inputs},
          Conv2D{Window::Square({size, stride, 1, size / 2, size / 2}), groups, Range::Relu()},
          {outputs, inputs / groups, size, size}};
}

std::vector<Case> Cases() {
  return {ConvCase(96, 3, 16, 3, 2),
          ConvCase(32, 16, 16, 3),
          ConvCase(8, 64, 64, 3),
          ConvCase(28, 64, 128, 1),
          ConvCase(1, 1024, 1000, 1),
          ConvCase(56, 32, 32, 3, 1, 32),
          ConvCase(56, 32, 32, 3, 2, 32),
          ConvCase(14, 96, 96, 5, 1, 96),
          {"max_pool", {1, 56, 56, 32}, Pool2D{Pool2D::Kind::kMax, Window::Square({3, 2, 1, 1, 1})}},
          {"silu", {1, 56, 56, 32}, Unary{Unary::Kind::kSilu}},
          {"softmax", {1, 22, 22, 80}, Softmax{1}}};
}

StatusOr<Graph> GraphOf(const Case& layer, bool quantized) {
  const TensorType bytes{DType::kUInt8, layer.input, Quantization::PerTensor(0.01F, 3)};
  Graph graph;
  std::vector<Value*> operands(1);
  KILN_ASSIGN_OR_RETURN(operands[0],
                        graph.Add(Transpose{NhwcToNchw()}, {graph.AddInput("x", quantized ? bytes : bytes.Real())}));
  if (!layer.weights.empty()) {
    const Tensor weights = Filled(layer.weights);
    const TensorType stored{DType::kInt8, layer.weights, Quantization::PerTensor(0.001F, 0)};
    operands.push_back(graph.AddConstant(quantized ? Quantize(weights, stored) : weights));
    operands.push_back(graph.AddConstant(Filled({layer.weights[0]})));
  }
  KILN_ASSIGN_OR_RETURN(Value* result, graph.Add(layer.op, operands));
  if (quantized) KILN_RETURN_IF_ERROR(graph.SetEncoding(result, bytes.dtype, bytes.quantization));
  KILN_RETURN_IF_ERROR(graph.AddOutput("y", graph.Add(Transpose{NchwToNhwc()}, {result})));
  return graph;
}

Status TimeLayer(benchmark::State& state, const Case& layer, bool quantized, const std::string& instruction_set) {
  KILN_ASSIGN_OR_RETURN(Graph graph, GraphOf(layer, quantized));
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, Compile(std::move(graph)));
  KILN_ASSIGN_OR_RETURN(const Program program, Program::Load(artifact.bytes, {instruction_set}));
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
  const Tensor input = CastTo(Filled(layer.input), artifact.info.inputs[0].type.dtype);
  Tensor output(artifact.info.outputs[0].type);
  const ByteView inputs[] = {input.bytes()};
  const std::span<uint8_t> outputs[] = {output.mutable_bytes()};
  std::vector<std::chrono::nanoseconds> times(artifact.info.steps.size());
  for ([[maybe_unused]] auto iteration : state) {
    KILN_RETURN_IF_ERROR(session.Profile(inputs, outputs, times));
    std::chrono::duration<double> total{};
    for (const std::chrono::nanoseconds time : times) total += time;
    state.SetIterationTime(total.count());
  }
  if (const auto macs = static_cast<double>(artifact.info.steps[0].macs); macs > 0) {
    state.counters["MAC/s"] = {macs, benchmark::Counter::kIsIterationInvariantRate};
  }
  return OkStatus();
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const kernels::InstructionSet& set : kernels::UsableInstructionSets()) {
    for (const bool quantized : {false, true}) {
      for (const Case& layer : Cases()) {
        const std::string name = Formatted("%s/%s/%s", set.name, quantized ? "int8" : "float", layer.name);
        benchmark::RegisterBenchmark(
            name.c_str(), [=](benchmark::State& state) { Report(state, TimeLayer(state, layer, quantized, set.name)); })
            ->UseManualTime()
            ->MinTime(0.1)
            ->Unit(benchmark::kMicrosecond);
      }
    }
  }
  return true;
}();

}  // namespace
}  // namespace kiln

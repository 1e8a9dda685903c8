// Runs a graph in every way that the CPU can, against the reference evaluator.
#pragma once

#include <cmath>

#include "kernels/instruction_sets.h"
#include "kiln/ir/evaluate.h"
#include "kiln/ir/print.h"
#include "kiln/runtime/kiln_file.h"
#include "runtime/cpu/command.h"
#include "support.h"

namespace kiln::test {

/// Runs its tasks one at a time, last first, so that a cut that matters shows every time.
class BackwardsPool final : public ThreadPool {
 public:
  explicit BackwardsPool(int threads) : threads_(threads) {}
  int size() const override { return threads_; }
  void Run(int count, Task task, void* context) override {
    tasks += count;
    while (count-- > 0) task(context, count);
  }
  int tasks = 0;

 private:
  int threads_;
};

inline std::vector<Tensor> RunOn(std::shared_ptr<ThreadPool> pool, ByteView file, Tensors inputs) {
  Session session = Must(Must(Program::Load(file)).CreateSession());
  Must(session.SetThreadPool(std::move(pool)));
  return Must(session.Run(inputs));
}

inline void ExpectSameOnThreads(ByteView file, Tensors inputs) {
  const auto pool = std::make_shared<BackwardsPool>(RandomInt(2, 7));
  REQUIRE(RunOn(pool, file, inputs) == RunFile(file, inputs));
}

inline std::vector<std::string> KernelsOf(const Artifact& artifact) {
  std::vector<std::string> kernels;
  for (const Step& step : Must(ReadKilnFile(artifact.bytes)).steps) kernels.push_back(step.kernel);
  return kernels;
}

inline Artifact CheckFloatsOn(const Graph& graph, const std::vector<Tensor>& inputs) {
  // A float sum of n terms of this size is off by about sqrt(n) * 6e-8, and no sum here has more than a few thousand.
  constexpr double kTolerance = 1e-5;
  INFO(ToText(graph));
  Artifact artifact = Must(Compile(graph.Clone()));
  const std::vector<Tensor> expected = Must(Evaluate(graph, inputs));
  for (const kernels::InstructionSet& set : kernels::UsableInstructionSets()) {
    INFO(set.name);
    ExpectClose(RunFile(artifact.bytes, inputs, {set.name}), expected, kTolerance);
  }
  ExpectSameOnThreads(artifact.bytes, inputs);
  return artifact;
}

inline Artifact CheckFloats(const TestGraph& g) { return CheckFloatsOn(g.graph, RandomInputs(g.graph)); }

/// Every instruction set must give the same bytes. The reference computes in floats, so where a sum lands almost on a
/// tie it may round the other way.
inline Artifact CheckBytes(const TestGraph& g) {
  INFO(ToText(g.graph));
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : InputInfo(g.graph)) inputs.push_back(Random(input.type, 128));
  Artifact artifact = Must(Compile(g.graph.Clone()));
  const std::vector<Tensor> outputs = RunFile(artifact.bytes, inputs);
  for (const kernels::InstructionSet& set : kernels::UsableInstructionSets())
    REQUIRE(RunFile(artifact.bytes, inputs, {set.name}) == outputs);
  ExpectSameOnThreads(artifact.bytes, inputs);

  const std::vector<Tensor> expected = Must(Evaluate(g.graph, inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ByteView ours = outputs[i].bytes();
    const ByteView theirs = expected[i].bytes();
    size_t different = 0;
    for (size_t k = 0; k < ours.size(); ++k) {
      const int steps = std::abs(static_cast<int8_t>(ours[k] - theirs[k]));
      different += steps > 1 ? ours.size() + 2 : steps;
    }
    REQUIRE(different <= 1 + ours.size() / 100);
  }
  return artifact;
}

inline TensorType RandomBytesType(Shape shape, float scale) {
  const bool is_signed = RandomInt(0, 1) == 0;
  const auto zero_point = static_cast<int32_t>(RandomInt(64, 192) - (is_signed ? 128 : 0));
  return {is_signed ? DType::kInt8 : DType::kUInt8, std::move(shape), Quantization::PerTensor(scale, zero_point)};
}

inline Value* BytesIn(TestGraph& g, Shape shape) {
  return Must(g.graph.AddInput("x", RandomBytesType(std::move(shape), 1.0F / 128)));
}

inline void BytesOut(TestGraph& g, Value* value) {
  const TensorType type = RandomBytesType(value->shape(), static_cast<float>(RandomInt(10, 30)) / 1013);
  Must(g.graph.SetEncoding(value, type.dtype, type.quantization));
  g.Out(value);
}

inline bool StaysInBytes(const Artifact& artifact) {
  return std::ranges::count(KernelsOf(artifact), "dequantize") == 0;
}

}  // namespace kiln::test

// Compiling for the K210 and judging the simulated result.
#pragma once

#include <cmath>

#include "kiln/ir/evaluate.h"
#include "kiln/ir/print.h"
#include "runtime/k210/kmodel.h"
#include "support.h"

namespace kiln::test {

/// Errors, as fractions of the range of the expected values.
struct Error {
  double largest = 0;
  double rms = 0;

  Error(Tensors actual, Tensors expected) {
    REQUIRE(actual.size() == expected.size());
    for (size_t output = 0; output < actual.size(); ++output) {
      REQUIRE(actual[output].shape() == expected[output].shape());
      const std::vector<float> got = ToVector(actual[output]);
      const std::vector<float> want = ToVector(expected[output]);
      const auto [least, most] = std::ranges::minmax(want);
      const double range = std::max(std::max(most, 0.0F) - std::min(least, 0.0F), 1e-6F);
      double squares = 0;
      for (size_t i = 0; i < want.size(); ++i) {
        largest = std::max(largest, std::abs(got[i] - want[i]) / range);
        squares += std::pow((got[i] - want[i]) / range, 2);
      }
      rms = std::max(rms, std::sqrt(squares / static_cast<double>(want.size())));
    }
  }
};

/// One step of a result that fills its range.
inline constexpr double kStep = 1.0 / 255;

/// A network, calibrated on the inputs that it is then run on, and a few others.
struct KpuRun {
  explicit KpuRun(const Graph& graph, CompileOptions options = {}, std::vector<Tensor> given = {})
      : inputs(std::move(given)) {
    std::vector<std::vector<Tensor>> samples;
    if (inputs.empty()) {
      inputs = RandomInputs(graph);
      // A vector or a small map is too few numbers to find a range from.
      samples.resize(inputs[0].size() < 20000 ? 3 : 0);
      std::ranges::generate(samples, [&] { return RandomInputs(graph); });
    }
    samples.push_back(inputs);
    CompileHooks hooks = CalibrateOn(samples);
    hooks.on_pass = [&](const Pass& pass, const Graph& current, std::chrono::nanoseconds) {
      if (pass.name == "compile-kpu-regions") quantized = std::move(lowered);
      lowered = current.Clone();
    };
    options.target = "k210";
    options.quantization.check = false;  // A repair would take layers off the KPU, and hide their faults.
    artifact = Must(Compile(graph.Clone(), options, hooks));
    simulated = RunFile(artifact.bytes, InputsAs(artifact.info.inputs[0].type));
    bool was_on_cpu = false;
    for (const k210::Operation& operation : Must(k210::DecodeKmodel(artifact.bytes)).operations) {
      if (operation.kpu_layer) stays_on_kpu = layers.empty() || (stays_on_kpu && !was_on_cpu);
      if (operation.kpu_layer) layers.push_back(*operation.kpu_layer);
      was_on_cpu = !operation.kpu_layer;
    }
  }

  Error Against(const Graph& graph) const {
    return {simulated, Must(Evaluate(graph, InputsAs(graph.inputs()[0]->result()->type())))};
  }

  /// A kmodel v3 takes a float input as bytes.
  std::vector<Tensor> InputsAs(const TensorType& type) const {
    return inputs[0].dtype() == type.dtype ? inputs : std::vector{Quantize(inputs[0], type)};
  }

  int64_t Bytes(std::string_view space) const { return Memory(space).bytes; }
  const MemoryUse& Memory(std::string_view space) const {
    return *std::ranges::find(artifact.info.memory, space, &MemoryUse::space);
  }

  std::vector<Tensor> inputs;
  Artifact artifact;
  std::vector<Tensor> simulated;
  /// The graph just before the KPU's layers are made, and at the end.
  Graph quantized, lowered;
  std::vector<k210::KpuLayer> layers;
  /// Whether there are KPU layers, with no work on the CPU between the first and the last.
  bool stays_on_kpu = false;
};

/// For a few layers. Lowering rounds only where the quantised graph does, so it may land a step or two from that graph
/// where a sum is close to a tie, and seldom does. A misplaced tap or a wrong border is off by tens of steps.
inline KpuRun CheckExact(const TestGraph& g, const CompileOptions& options = {}) {
  INFO(ToText(g.graph));
  KpuRun run(g.graph, options);
  const double few = 1 / std::sqrt(static_cast<double>(run.simulated[0].size()));
  const Error lowering = run.Against(run.quantized);
  // A handful of results fill only part of their calibrated range, and one tie is a large share of them.
  CHECK(lowering.largest < (3.1 + 20 * few) * kStep);
  CHECK(lowering.rms < (0.4 + 8 * few) * kStep);
  CHECK(run.Against(g.graph).rms < (3 + 20 * few) * kStep);
  return run;
}

/// Random numbers from a short list.
inline int64_t OneOf(const std::vector<int64_t>& choices) { return choices[RandomInt(0, std::ssize(choices) - 1)]; }

}  // namespace kiln::test

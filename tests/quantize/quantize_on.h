#pragma once

#include <cmath>

#include "kiln/ir/evaluate.h"
#include "quantize/calibration.h"
#include "support.h"

namespace kiln::test {

/// Calibration of a graph with one input, run by the reference evaluator.
struct ReferenceCalibration {
  explicit ReferenceCalibration(const std::vector<Tensor>& tensors)
      : samples(Must(Samples::Load({tensors.size(), [=](size_t index) { return std::vector{tensors[index]}; }}, 1))) {}

  Calibration get() const {
    return {.samples = &samples, .make_runner = [](Graph graph) -> GraphRunner {
              return [shared = std::make_shared<Graph>(std::move(graph))](Tensors inputs, bool) {
                return Evaluate(*shared, inputs);
              };
            }};
  }

  Samples samples;
};

inline Machine CpuMachine() { return Must(Machine::For(*Must(FindTarget("cpu")))); }

/// A convolution with random weights, whose filters are each `step` times the size of the one before.
inline Value* UnevenConv(TestGraph& g, Value* input, int64_t outputs, const Conv2D& conv, float step,
                         const std::string& name = {}) {
  Node& node = g.Conv(input, outputs, conv, name)->producer();
  for (const size_t operand : {1, 2}) {
    std::vector<float> values = ToVector(*node.input(operand)->constant());
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t filter = i * outputs / values.size();
      values[i] *= std::pow(step, static_cast<float>(filter));
    }
    g.graph.SetInput({&node, operand}, g.Const(Floats(node.input(operand)->shape(), values)));
  }
  return node.result();
}

}  // namespace kiln::test

// What quantisation lost, on the first of the samples.
#pragma once

#include <string>
#include <vector>

#include "kiln/quantize/quantization.h"
#include "quantize/calibration.h"
#include "quantize/encode.h"

namespace kiln {

/// A graph's outputs, kept to compare other graphs and programs with.
class ReferenceOutputs {
 public:
  static StatusOr<ReferenceOutputs> Of(const Graph& graph, const Calibration& calibration, size_t most_samples);

  size_t sample_count() const { return outputs_.size(); }

  /// `run` has the graph's inputs and outputs, in any element type.
  StatusOr<std::vector<QuantizationReport::Output>> Compare(const GraphRunner& run) const;
  StatusOr<std::vector<QuantizationReport::Output>> Compare(const Graph& graph) const;

 private:
  Calibration calibration_;
  std::vector<std::string> names_;
  std::vector<std::vector<Tensor>> outputs_;
};

/// One number to compare quantisations by: the sum of the outputs' squared relative errors.
double TotalError(const std::vector<QuantizationReport::Output>& outputs);

/// The signal-to-noise ratio of each stored result.
StatusOr<std::vector<QuantizationReport::Layer>> MeasureLayers(const Graph& graph, const Machine& machine,
                                                               const EncodedGraph& encoded,
                                                               const Calibration& calibration);

/// The names of the selected layers that have weights. The first harms the outputs most when it alone is quantised.
StatusOr<std::vector<std::string>> RankLayers(const Graph& graph, const Machine& machine, const Selection& selection,
                                              const Decisions& decisions, const Calibration& calibration);

}  // namespace kiln

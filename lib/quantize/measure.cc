#include "quantize/measure.h"

#include <algorithm>

namespace kiln {

StatusOr<std::vector<ValueError>> MeasureValues(const Graph& graph, const Graph& quantized,
                                                std::span<const ValuePair> pairs, const Calibration& calibration) {
  // A layer has far more values than an output, so fewer samples tell as much.
  constexpr size_t kLayerSamples = 16;
  std::vector<const Value*> exact;
  std::vector<const Value*> rounded;
  for (const auto& [original, twin] : pairs) {
    exact.push_back(original);
    rounded.push_back(twin);
  }
  KILN_ASSIGN_OR_RETURN(const GraphRunner run_exact, Probe(graph, exact, calibration));
  KILN_ASSIGN_OR_RETURN(const GraphRunner run_rounded, Probe(quantized, rounded, calibration));
  const auto run_both = [&](Tensors inputs, bool continues) -> StatusOr<std::vector<Tensor>> {
    KILN_ASSIGN_OR_RETURN(std::vector<Tensor> results, run_exact(inputs, continues));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> others, run_rounded(inputs, continues));
    results.insert(results.end(), others.begin(), others.end());
    return results;
  };

  const Calibration all = calibration.WithHeldOut();
  std::vector<ValueError> errors(pairs.size());
  std::vector<Tensor> previous(pairs.size());
  const auto visit = [&](size_t i, size_t, Tensors results) {
    const std::span<const float> values = results[i].values<float>();
    errors[i].sums += Similarity::Of(results[pairs.size() + i].values<float>(), values);
    // The squared difference of two independent samples is twice the variance on average, so it counts for both.
    const bool is_second = previous[i].size() > 0;
    if (is_second) errors[i].spread += Similarity::Of(values, previous[i].values<float>()).noise;
    previous[i] = is_second ? Tensor() : results[i];
    return OkStatus();
  };
  KILN_RETURN_IF_ERROR(Stream(all, std::min(kLayerSamples, all.sample_count()), run_both, pairs.size(), visit));
  return errors;
}

StatusOr<std::vector<QuantizationReport::Layer>> MeasureLayers(const Graph& graph, const Machine& machine,
                                                               const EncodedGraph& encoded,
                                                               const Calibration& calibration) {
  KILN_ASSIGN_OR_RETURN(const std::vector<ValueError> errors,
                        MeasureValues(graph, encoded.graph, encoded.results, calibration));
  std::vector<QuantizationReport::Layer> layers;
  for (size_t i = 0; i < errors.size(); ++i) {
    const Node& first = FirstNodeOfLayer(encoded.results[i].first->producer(), machine);
    layers.push_back({first.name, std::string(first.op().name()), errors[i].sums.snr_db()});
  }
  return layers;
}

}  // namespace kiln

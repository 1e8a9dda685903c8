#include "quantize/measure.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "kiln/base/similarity.h"

namespace kiln {
namespace {

// A layer has far more values than an output, so fewer samples tell as much.
constexpr size_t kLayerSamples = 16;
constexpr size_t kRankingSamples = 8;

StatusOr<GraphRunner> RunnerFor(const Graph& graph, const Calibration& calibration) {
  Graph copy = graph.Clone();
  for (Node* node : copy.order()) node->device.clear();
  return calibration.make_runner(std::move(copy));
}

const Node& FirstNodeOfLayer(const Value* value, const Machine& machine) {
  const Node* node = &value->producer();
  while (NeedsDevice(*node) && machine.IsInternal(node->input())) node = &node->input()->producer();
  return *node;
}

}  // namespace

StatusOr<ReferenceOutputs> ReferenceOutputs::Of(const Graph& graph, const Calibration& calibration,
                                                size_t most_samples) {
  constexpr int64_t kMaxElements = int64_t{1} << 25;
  ReferenceOutputs reference;
  reference.calibration_ = calibration;
  reference.calibration_.on_progress = nullptr;
  int64_t elements = 1;
  for (const TensorInfo& output : OutputInfo(graph)) {
    reference.names_.push_back(output.name);
    elements += output.type.element_count();
  }
  reference.outputs_.resize(
      std::clamp<size_t>(kMaxElements / elements, 1, std::min(most_samples, calibration.sample_count())));
  KILN_ASSIGN_OR_RETURN(const GraphRunner run, RunnerFor(graph, calibration));
  KILN_RETURN_IF_ERROR(
      Stream(calibration, reference.sample_count(), run, 1, [&](size_t, size_t position, Tensors results) {
        std::ranges::transform(results, std::back_inserter(reference.outputs_[position]), AsFloats);
        return OkStatus();
      }));
  return reference;
}

StatusOr<std::vector<QuantizationReport::Output>> ReferenceOutputs::Compare(const GraphRunner& run) const {
  std::vector<QuantizationReport::Output> outputs(names_.size());
  std::vector<Similarity> totals(names_.size());
  KILN_RETURN_IF_ERROR(
      Stream(calibration_, sample_count(), run, names_.size(), [&](size_t i, size_t position, Tensors results) {
        const Similarity sample =
            Similarity::Of(AsFloats(results[i]).values<float>(), outputs_[position][i].values<float>());
        totals[i] += sample;
        outputs[i].cosine += sample.cosine();
        return OkStatus();
      }));
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = {names_[i], outputs[i].cosine / static_cast<double>(sample_count()),
                  std::pow(10, -totals[i].snr_db() / 20)};
  }
  return outputs;
}

StatusOr<std::vector<QuantizationReport::Output>> ReferenceOutputs::Compare(const Graph& graph) const {
  KILN_ASSIGN_OR_RETURN(const GraphRunner run, RunnerFor(graph, calibration_));
  return Compare(run);
}

double TotalError(const std::vector<QuantizationReport::Output>& outputs) {
  double total = 0;
  for (const QuantizationReport::Output& output : outputs) total += output.error * output.error;
  return total;
}

StatusOr<std::vector<QuantizationReport::Layer>> MeasureLayers(const Graph& graph, const Machine& machine,
                                                               const EncodedGraph& encoded,
                                                               const Calibration& calibration) {
  std::vector<const Value*> exact;
  std::vector<const Value*> rounded;
  for (const auto& [original, twin] : encoded.results) {
    exact.push_back(original);
    rounded.push_back(twin);
  }
  KILN_ASSIGN_OR_RETURN(const GraphRunner run_exact, Probe(graph, exact, calibration));
  KILN_ASSIGN_OR_RETURN(const GraphRunner run_rounded, Probe(encoded.graph, rounded, calibration));
  const auto run_both = [&](Tensors inputs) -> StatusOr<std::vector<Tensor>> {
    KILN_ASSIGN_OR_RETURN(std::vector<Tensor> results, run_exact(inputs));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> others, run_rounded(inputs));
    results.insert(results.end(), others.begin(), others.end());
    return results;
  };
  std::vector<Similarity> totals(exact.size());
  KILN_RETURN_IF_ERROR(Stream(calibration, std::min(kLayerSamples, calibration.sample_count()), run_both, exact.size(),
                              [&](size_t i, size_t, Tensors results) {
                                totals[i] += Similarity::Of(results[exact.size() + i].values<float>(),
                                                            results[i].values<float>());
                                return OkStatus();
                              }));
  std::vector<QuantizationReport::Layer> layers;
  for (size_t i = 0; i < exact.size(); ++i) {
    const Node& first = FirstNodeOfLayer(exact[i], machine);
    layers.push_back({first.name, std::string(first.op().name()), totals[i].snr_db()});
  }
  return layers;
}

StatusOr<std::vector<std::string>> RankLayers(const Graph& graph, const Machine& machine, const Selection& selection,
                                              const Decisions& decisions, const Calibration& calibration) {
  std::map<std::string, std::vector<Node*>> layers;
  for (Node* node : selection.nodes) {
    const Node& first = FirstNodeOfLayer(node->result(), machine);
    if (first.op().info().has_weights) layers[first.name].push_back(node);
  }
  KILN_ASSIGN_OR_RETURN(const ReferenceOutputs reference, ReferenceOutputs::Of(graph, calibration, kRankingSamples));
  Selection alone = selection;
  Decisions plain = decisions;
  plain.head_encodings.clear();
  std::vector<std::pair<double, std::string>> harms;
  for (const auto& [name, nodes] : layers) {
    alone.nodes = nodes;
    KILN_ASSIGN_OR_RETURN(const EncodedGraph encoded, Encode(graph, machine, alone, plain));
    KILN_ASSIGN_OR_RETURN(const std::vector<QuantizationReport::Output> outputs, reference.Compare(encoded.graph));
    harms.emplace_back(-TotalError(outputs), name);
  }
  std::ranges::sort(harms);
  std::vector<std::string> names;
  for (const auto& [harm, name] : harms) names.push_back(name);
  return names;
}

}  // namespace kiln

#include "quantize/repair.h"

#include <algorithm>
#include <map>

#include "quantize/measure.h"

namespace kiln {
namespace {

using LayerNames = std::vector<std::string>;

// The loss of a healthy 8-bit network, below which no gain is sought.
constexpr double kRoundingLoss = 0.03;
// A loss must fall by this factor to be worth further float layers.
constexpr double kWorthwhileGain = 1.25;
constexpr int kFruitlessRounds = 2;
constexpr size_t kMostLayersForEasyGains = 4;
constexpr size_t kMostLayersTriedBack = 24;

// Sensitivity analysis. A value's noise is its squared error over its variance, and each rise in it along the graph is
// charged to the layer whose rounding came last.
class SensitivityRanker {
 public:
  SensitivityRanker(const CalibratedGraph& calibrated, const Machine& machine, const Selection& selection)
      : calibrated_(calibrated), machine_(machine), is_selected_(calibrated.graph.id_limit()) {
    for (const Node* node : selection.nodes) is_selected_[node->id()] = true;
    for (const Node* node : selection.quantized_inside)
      is_selected_[node->id()] = calibrated.decisions.insides.contains(node);
  }

  // Every quantised layer, the most sensitive first.
  StatusOr<LayerNames> Rank(const EncodedGraph& encoded) {
    KILN_RETURN_IF_ERROR(Measure(encoded));
    for (const Node* node : calibrated_.graph.order()) Visit(*node);
    std::vector<std::pair<std::string, double>> ranked(noise_added_.begin(), noise_added_.end());
    std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.second; });
    LayerNames names;
    for (const auto& [name, added] : ranked) names.push_back(name);
    return names;
  }

 private:
  // The noise that a value brings along, and the layer that last added to it.
  struct Trail {
    double noise = 0;
    const Node* layer = nullptr;
  };

  // Float nodes such as a logarithm can magnify a rounding before them, so their results are measured too, wherever
  // they are rounded again or leave the graph.
  Status Measure(const EncodedGraph& encoded) {
    std::vector<ValuePair> pairs = encoded.results;
    std::vector<const Value*> ends;
    for (const Node* output : calibrated_.graph.outputs()) ends.push_back(output->input());
    for (const auto& [original, rounded] : encoded.results) ends.push_back(original);
    for (const Value* value : ends) {
      const Node& node = value->producer();
      if (NeedsDevice(node) && !is_selected_[node.id()]) pairs.emplace_back(value, encoded.graph.Twin(value));
    }
    KILN_ASSIGN_OR_RETURN(const std::vector<ValueError> errors,
                          MeasureValues(calibrated_.graph, encoded.graph, pairs, calibrated_.calibration));
    for (size_t i = 0; i < pairs.size(); ++i) {
      const auto& [sums, spread] = errors[i];
      const double share = sums.noise == 0 ? 0 : sums.noise / (spread > 0 ? spread : sums.signal);
      (i < encoded.results.size() ? rounded_noise_ : float_noise_)[pairs[i].first] = share < 1 ? share : 1;
    }
    return OkStatus();
  }

  void ChargeRise(Trail& trail, const std::map<const Value*, double>& measured, const Value* value) {
    const auto noise = measured.find(value);
    if (noise == measured.end() || trail.layer == nullptr) return;
    noise_added_[trail.layer->name] += std::max(noise->second - trail.noise, 0.0);
    trail.noise = noise->second;
  }

  void Visit(const Node& node) {
    const Node* layer = is_selected_[node.id()] ? &FirstNodeOfLayer(node, machine_) : nullptr;
    Trail trail;
    for (const Value* input : node.inputs()) {
      Trail operand = trails_[input];
      if (layer != nullptr && !is_selected_[input->producer().id()]) {  // It is rounded for this layer's sake.
        operand.layer = layer;
        ChargeRise(operand, rounded_noise_, input);
      }
      if (trail.layer == nullptr || operand.noise > trail.noise) trail = operand;
    }
    if (layer != nullptr) {
      noise_added_.try_emplace(layer->name);
      if (!node.op().info().moves_data || trail.layer == nullptr) trail.layer = layer;
    }
    for (const Value& result : node.results()) {
      ChargeRise(trails_[&result] = trail, layer != nullptr ? rounded_noise_ : float_noise_, &result);
    }
  }

  const CalibratedGraph& calibrated_;
  const Machine& machine_;
  std::vector<bool> is_selected_;
  std::map<const Value*, double> rounded_noise_, float_noise_;
  std::map<const Value*, Trail> trails_;
  std::map<std::string, double> noise_added_;
};

class RepairSearch {
 public:
  RepairSearch(const CalibratedGraph& calibrated, const Machine& machine, const RepairGoal& goal)
      : calibrated_(calibrated), machine_(machine), goal_(goal) {}

  // Greedy search: moves the most sensitive layers to float, a few more in each round, and then tries each back in
  // integers.
  StatusOr<Repair> Run() {
    LayerNames kept;
    std::optional<LayerNames> best;
    double best_loss = 0;
    size_t most_layers = SIZE_MAX;
    for (int fruitless = 0; fruitless < kFruitlessRounds;) {
      KILN_ASSIGN_OR_RETURN(const Trial trial, Try(kept));
      const double loss = trial.verdict.worst_loss();
      if (trial.verdict.excess <= goal_.excess && (!best || loss * kWorthwhileGain < best_loss)) {
        if (!best) most_layers = kept.size() + kMostLayersForEasyGains;
        std::tie(best, best_loss, fruitless) = std::tuple(kept, loss, 0);
      } else if (best) {
        ++fruitless;
      }
      if (best && (!goal_.takes_easy_gains || best_loss <= kRoundingLoss)) break;

      KILN_ASSIGN_OR_RETURN(const LayerNames ranked,
                            SensitivityRanker(calibrated_, machine_, trial.selection).Rank(trial.encoded));
      const size_t count = std::min(1 + kept.size() / 2, ranked.size());
      kept.insert(kept.end(), ranked.begin(), ranked.begin() + static_cast<ptrdiff_t>(count));
      if (count == 0 && !best) return Repair{kept, true};  // What is left is the float network's own rounding.
      if (count == 0 || kept.size() > most_layers || MacsOf(kept) > goal_.most_macs) break;
    }
    if (!best) return Repair{kept, false};
    KILN_RETURN_IF_ERROR(DropNeedless(*best, std::max(best_loss * kWorthwhileGain, kRoundingLoss)));
    return Repair{*best, true};
  }

 private:
  struct Trial {
    Selection selection;
    EncodedGraph encoded;
    Verdict verdict;
  };

  StatusOr<Trial> Try(const LayerNames& in_float) const {
    Trial trial{WithoutLayers(calibrated_.graph, machine_, calibrated_.selection, in_float)};
    KILN_ASSIGN_OR_RETURN(trial.encoded, Encode(calibrated_.graph, machine_, trial.selection, calibrated_.decisions));
    KILN_ASSIGN_OR_RETURN(trial.verdict, calibrated_.judge.Assess(trial.encoded.graph));
    return trial;
  }

  Status DropNeedless(LayerNames& layers, double most_loss) const {
    for (size_t i = layers.size(), left = kMostLayersTriedBack; i-- > 0 && left-- > 0;) {
      LayerNames fewer = layers;
      fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(i));
      KILN_ASSIGN_OR_RETURN(const Trial trial, Try(fewer));
      const bool is_as_good = !goal_.takes_easy_gains || trial.verdict.worst_loss() <= most_loss;
      if (trial.verdict.excess <= goal_.excess && is_as_good) layers = std::move(fewer);
    }
    return OkStatus();
  }

  int64_t MacsOf(const LayerNames& layers) const {
    int64_t macs = 0;
    for (const auto* nodes : {&calibrated_.selection.nodes, &calibrated_.selection.quantized_inside}) {
      for (const Node* node : *nodes) macs += IsInLayers(*node, layers) ? DescribeStep(*node).macs : 0;
    }
    return macs;
  }

  const CalibratedGraph& calibrated_;
  const Machine& machine_;
  const RepairGoal& goal_;
};

}  // namespace

StatusOr<Repair> FindRepair(const CalibratedGraph& calibrated, const Machine& machine, const RepairGoal& goal) {
  return RepairSearch(calibrated, machine, goal).Run();
}

}  // namespace kiln

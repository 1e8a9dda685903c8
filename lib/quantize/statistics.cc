#include "quantize/statistics.h"

#include "quantize/channel_classes.h"
#include "quantize/observe.h"

namespace kiln {
namespace {

Status CollectRanges(const Graph& graph, const Selection& selection, const Calibration& calibration,
                     Statistics& statistics) {
  std::vector<Observed> observed;
  for (const Node* head : selection.heads) observed.push_back({head->result(), 1});
  for (const EncodingGroup& group : selection.groups) {
    for (const Value* source : group.sources) observed.push_back({source});
  }
  KILN_ASSIGN_OR_RETURN(statistics.channel_ranges, ObserveRanges(graph, observed, calibration));
  statistics.ranges.resize(selection.groups.size(), kZeroRange);
  for (size_t i = selection.heads.size(); i < observed.size(); ++i) {
    Range& range = statistics.ranges[selection.group_of.at(observed[i].value)];
    range = Union(range, statistics.channel_ranges[i][0]);
  }
  statistics.channel_ranges.resize(selection.heads.size());
  return OkStatus();
}

// The distinct values that are read, and for each reader which it is.
struct Probes {
  void Add(const Value* value) {
    const auto [entry, added] = index.try_emplace(value, values.size());
    if (added) values.push_back(value);
    of_reader.push_back(entry->second);
  }

  std::vector<const Value*> values;
  std::vector<size_t> of_reader;
  std::unordered_map<const Value*, size_t> index;
};

Status CollectDistributions(const Graph& graph, const Selection& selection, const Calibration& calibration, bool clips,
                            Statistics& statistics) {
  Probes probes;
  std::vector<InputMoments*> moments;
  for (const Node* node : selection.nodes) {
    if (!HasScalableWeights(*node)) continue;
    probes.Add(node->input());
    moments.push_back(
        &statistics.moments.try_emplace(node, *node, calibration.samples->size() - calibration.held_out).first->second);
  }
  // Each source has a histogram of its own at first, so that no two threads count in one.
  std::vector<std::pair<size_t, Histogram>> histograms;
  for (size_t group = 0; clips && group < selection.groups.size(); ++group) {
    if (!selection.groups[group].may_clip) continue;
    for (const Value* source : selection.groups[group].sources) {
      probes.Add(source);
      histograms.emplace_back(group, statistics.ranges[group]);
    }
  }
  if (probes.values.empty()) return OkStatus();

  KILN_ASSIGN_OR_RETURN(const GraphRunner run, Probe(graph, probes.values, calibration));
  const auto visit = [&](size_t reader, size_t position, Tensors results) {
    const Tensor& tensor = results[probes.of_reader[reader]];
    if (reader < moments.size()) {
      moments[reader]->Add(tensor, position);
    } else {
      histograms[reader - moments.size()].second.Add(tensor.values<float>());
    }
    return OkStatus();
  };
  KILN_RETURN_IF_ERROR(Stream(calibration, calibration.sample_count(), run, probes.of_reader.size(), visit));
  for (const auto& [group, histogram] : histograms) {
    std::optional<Histogram>& total = statistics.histograms[group];
    if (!total) total.emplace(statistics.ranges[group]);
    total->Add(histogram);
  }
  return OkStatus();
}

}  // namespace

StatusOr<Statistics> CollectStatistics(const Graph& graph, const Selection& selection, const Calibration& calibration,
                                       bool clips) {
  Statistics statistics;
  statistics.histograms.resize(selection.groups.size());
  KILN_RETURN_IF_ERROR(CollectRanges(graph, selection, calibration.Step(0, 0.4), statistics));
  if (calibration.samples == nullptr) return statistics;
  KILN_RETURN_IF_ERROR(CollectDistributions(graph, selection, calibration.Step(0.4, 1), clips, statistics));
  return statistics;
}

}  // namespace kiln

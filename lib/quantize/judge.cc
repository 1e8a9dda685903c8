#include "quantize/judge.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kiln/base/similarity.h"
#include "kiln/base/text.h"
#include "kiln/ir/ops.h"
#include "quantize/observe.h"
#include "quantize/score_ranges.h"

namespace kiln {
namespace {

// A streaming network's events, such as a keyword, are rare among its calls, so many more of those are judged.
constexpr size_t kMostJudgedSamples = 64, kMostJudgedCalls = 4096;
constexpr int64_t kMostKeptValues = int64_t{1} << 25;
constexpr int64_t kMostQuantities = 16;

// Published 8-bit networks that work lose up to about 0.3. A detector's raw head, most of which is never decoded, loses
// up to 0.45.
constexpr double kPoorLoss = 0.4, kPoorLossOfFeatures = 0.6, kLossOfNearConstant = 0.9;
constexpr int64_t kMacsOfTinyNetwork = 1 << 17, kMacsOfSmallNetwork = 1 << 24;
// The share of clear decisions or of confident boxes that may change. One may always, since samples are few.
constexpr double kPoorShareOfClasses = 0.1, kPoorShareOfBoxes = 0.25;
// A class is clearly the wrong one if the float network gave it this much less probability than the best.
constexpr double kClearMargin = 0.25;
// The floor on the spread of probabilities, which hardly move in a detector whose samples lack its objects.
constexpr double kLeastSpreadOfProbability = 0.03;
// The floor on any spread, as a share of the mean. Less than this is the float network's own rounding noise.
constexpr double kNoiseOfFloats = 1e-5;
// Stands for a loss that is infinite, which JSON cannot hold.
constexpr double kInfiniteLoss = 1e6;

// If the value holds only probabilities, how many of them sum to 1: a softmax's length, or 1 for a sigmoid.
std::optional<int64_t> ValuesPerProbability(const Value* value) {
  std::optional<int64_t> count;
  std::vector<const Value*> open = {value};
  for (int budget = 256; !open.empty(); --budget) {
    Node& node = open.back()->producer();
    open.pop_back();
    if (const NodeRef<Softmax> softmax(node); softmax) {
      count = node.input()->shape()[softmax->axis];
    } else if (const NodeRef<Unary> unary(node); unary && unary->kind == Unary::Kind::kSigmoid) {
      count = 1;
    } else if (budget > 0 && (node.op().info().moves_data || node.is<Convert>() || node.is<Reinterpret>())) {
      open.insert(open.end(), node.inputs().begin(), node.inputs().end());
    } else {
      return std::nullopt;
    }
  }
  return count;
}

// The batch size: the first axis, if the first input and all outputs share it. Each row is then judged as a sample.
// Unless the input is a picture, the first axis of an output of rank 3 or more may be time, and does not count.
int64_t BatchOf(const Graph& graph) {
  const auto rows = [](const Value* value) { return value->shape().empty() ? 1 : value->shape()[0]; };
  if (graph.inputs().empty() || graph.inputs()[0]->result()->type().rank() < 2) return 1;
  const int64_t batch = rows(graph.inputs()[0]->result());
  const bool takes_pictures = InputInfo(graph)[0].layout != Layout::kNone;
  const auto has_it = [&](const Node* output) {
    return rows(output->input()) == batch && (takes_pictures || output->input()->type().rank() <= 2);
  };
  return batch > 1 && std::ranges::all_of(graph.outputs(), has_it) ? batch : 1;
}

int64_t RowLength(const Shape& shape) {
  if (shape.size() == 2 && shape[1] > 1) return shape[1];
  return ElementCount(shape) > 1 && std::ranges::max(shape) == ElementCount(shape) ? ElementCount(shape) : 0;
}

// The float network's probability of `best` less that of `chosen`. Logits go through a softmax.
double Margin(std::span<const float> scores, size_t best, size_t chosen, bool are_probabilities) {
  if (are_probabilities) return scores[best] - scores[chosen];
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - scores[best]);
  return (1 - std::exp(double{scores[chosen]} - scores[best])) / sum;
}

int64_t CountUnmatched(std::span<const DetectedBox> boxes, std::span<const DetectedBox> others) {
  return std::ranges::count_if(boxes, [&](const DetectedBox& box) {
    return box.is_confident && std::ranges::none_of(others, [&](const DetectedBox& other) {
             return other.class_index == box.class_index && !(Overlap(box.corners, other.corners) < 0.5);
           });
  });
}

std::vector<Tensor> AllAsFloats(Tensors tensors) {
  std::vector<Tensor> floats(tensors.size());
  std::ranges::transform(tensors, floats.begin(), AsFloats);
  return floats;
}

// The goal for the loss. It is tighter than the limit for refusal where mixed precision is cheap: for a few output
// values, or in a small network.
double WantedLoss(bool of_quantities, int64_t macs) {
  if (of_quantities) return macs < kMacsOfTinyNetwork ? 0.04 : 0.1;
  return macs < kMacsOfSmallNetwork ? 0.25 : INFINITY;
}

// `changed` of `total` as a multiple of the share that is poor.
double ExcessOfCount(int64_t changed, int64_t total, double poor_share) {
  return static_cast<double>(changed) / std::max(poor_share * static_cast<double>(total), 1.5);
}

}  // namespace

// One output's sums over the samples.
struct Judge::Tally {
  void Add(const Output& output, std::span<const float> actual, std::span<const float> expected) {
    const Similarity sample = Similarity::Of(actual, expected);
    sums += sample;
    cosines += sample.cosine();
    ++samples;
    noise.resize(output.variances.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      const bool is_same = actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
      const double difference = is_same ? 0 : double{actual[i]} - expected[i];
      noise[i / output.groups.inner % output.groups.size] += difference * difference;
      if (output.kind == Kind::kIntegers) Decide(is_same, true);
    }
    for (size_t first = 0; output.classes > 0 && first < actual.size(); first += output.classes) {
      const std::span<const float> scores = expected.subspan(first, output.classes);
      const std::span<const float> others = actual.subspan(first, output.classes);
      const size_t best = std::ranges::max_element(scores) - scores.begin();
      const size_t chosen = std::ranges::max_element(others) - others.begin();
      Decide(chosen == best, Margin(scores, best, chosen, output.kind == Kind::kProbabilities) > kClearMargin);
    }
  }

  void Decide(bool agrees, bool is_clear) {
    ++decisions;
    misses += agrees ? 0 : 1;
    clear_misses += !agrees && is_clear ? 1 : 0;
  }

  double Loss(const Output& output) const {
    if (output.kind == Kind::kIntegers) return static_cast<double>(misses) / std::max<double>(decisions, 1);
    const auto loss = [&](double squares, double variance) {
      const double ratio = squares == 0 ? 0 : std::sqrt(squares / samples / variance);
      return ratio < kInfiniteLoss ? ratio : kInfiniteLoss;
    };
    std::vector<double> losses(noise.size());
    std::ranges::transform(noise, output.variances, losses.begin(), loss);
    std::ranges::sort(losses);
    if (output.kind == Kind::kQuantities) return losses.back();
    // A few large groups could hide the loss of all the others. The median, unlike the worst, ignores idle ones.
    return std::max(loss(std::reduce(noise.begin(), noise.end()), output.total_variance), losses[losses.size() / 2]);
  }

  Similarity sums;
  double cosines = 0, samples = 0;
  std::vector<double> noise;  // As Output::variances.
  int64_t decisions = 0, misses = 0, clear_misses = 0;
};

double Verdict::worst_loss() const {
  double worst = 0;
  for (const QuantizationLoss::Output& output : figures.outputs) worst = std::max(worst, output.loss);
  return worst;
}

StatusOr<Judge> Judge::Of(const Graph& graph, const Calibration& calibration, Detector detector,
                          std::optional<double> max_loss) {
  Judge judge;
  judge.calibration_ = calibration;
  judge.calibration_.on_progress = nullptr;
  judge.detector_ = std::move(detector);
  judge.max_loss_ = max_loss;

  int64_t values = 1;
  for (const Node* output : graph.outputs()) values += output->input()->type().element_count();
  const size_t room = std::clamp<size_t>(kMostKeptValues / values, 1,
                                         calibration.samples->is_sequence() ? kMostJudgedCalls : kMostJudgedSamples);
  KILN_ASSIGN_OR_RETURN(const GraphRunner run, RunnerOf(graph, calibration));
  const auto keep = [&](const Calibration& samples, size_t count, Results& results) {
    results.resize(std::min(count, room));
    return Stream(samples, results.size(), run, 1, [&](size_t, size_t position, Tensors outputs) {
      results[position] = AllAsFloats(outputs);
      return OkStatus();
    });
  };
  KILN_RETURN_IF_ERROR(keep(calibration, calibration.sample_count(), judge.calibrating_));
  KILN_RETURN_IF_ERROR(keep(judge.calibration_.WithHeldOut(), calibration.held_out, judge.held_out_));
  judge.batch_ = BatchOf(graph);
  for (const Node* output : graph.outputs()) judge.AddOutput(graph, *output, judge.outputs_.size());
  for (Node* node : graph.order()) judge.macs_ += NeedsDevice(*node) ? DescribeStep(*node).macs / judge.batch_ : 0;
  return judge;
}

void Judge::AddOutput(const Graph& graph, const Node& output, size_t index) {
  TensorType type = output.input()->type().Real();
  if (batch_ > 1) type.shape[0] = 1;
  const int64_t count = type.element_count();
  const std::optional<int64_t> values_per_probability = ValuesPerProbability(output.input());
  const Kind kind = !IsFloat(type.dtype)       ? Kind::kIntegers
                    : values_per_probability   ? Kind::kProbabilities
                    : count <= kMostQuantities ? Kind::kQuantities
                                               : Kind::kFeatures;

  // Welford's running mean and sum of squared deviations, for each value.
  std::vector<double> means(count), variances(count);
  double samples = 0;
  for (const Results* results : {&calibrating_, &held_out_}) {
    for (const std::vector<Tensor>& sample : *results) {
      for (int64_t row = 0; row < batch_; ++row) {
        ++samples;
        for (int64_t i = 0; const double value : sample[index].values<float>().subspan(row * count, count)) {
          const double before = std::isfinite(value) ? value - means[i] : 0;
          means[i] += before / samples;
          variances[i++] += before * before * (samples - 1) / samples;
        }
      }
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    if (variances[i] > 0) variances[i] = std::max(variances[i] / (samples - 1), std::pow(means[i] * kNoiseOfFloats, 2));
  }

  // A lone sample and its mirror images have no useful variance. The error is then relative to the output's magnitude,
  // as it is for a constant output.
  if (calibration_.samples->given() == 1 && batch_ == 1) std::ranges::fill(variances, 0.0);
  double total = std::reduce(variances.begin(), variances.end());
  if (total == 0) total = std::inner_product(means.begin(), means.end(), means.begin(), 0.0);
  if (kind == Kind::kProbabilities) {
    const int64_t probabilities = CeilDiv(count, std::max<int64_t>(values_per_probability.value_or(1), 1));
    total = std::max(total, static_cast<double>(probabilities) * std::pow(kLeastSpreadOfProbability, 2));
  }

  AxisSplit groups{1, 1, std::max<int64_t>(count, 1)};
  const Layout layout = OutputInfo(graph)[index].layout;
  if (kind == Kind::kFeatures && layout != Layout::kNone) groups = SplitAtAxis(type.shape, ChannelAxis(layout));
  if (kind == Kind::kFeatures && layout == Layout::kNone && RowLength(type.shape) > 0)
    groups = {1, RowLength(type.shape), 1};
  if (kind == Kind::kQuantities && count > 0) groups = {1, count, 1};
  std::vector<double> of_groups(groups.size);
  for (int64_t i = 0; i < count; ++i) of_groups[i / groups.inner % groups.size] += variances[i];
  if (groups.size == 1) of_groups[0] = total;
  std::ranges::replace(of_groups, 0.0, total);

  // A long vector of an input's size is a reconstruction or a filtered signal, and its largest value is no class.
  const bool is_signal = kind == Kind::kFeatures && std::ranges::any_of(graph.inputs(), [&](const Node* input) {
                           return input->result()->type().element_count() == batch_ * count;
                         });
  outputs_.push_back({output.name, kind, kind == Kind::kIntegers || is_signal ? 0 : RowLength(type.shape), groups,
                      std::move(of_groups), total, is_signal});
}

bool Judge::SawNothingDetected() const {
  constexpr float kDecisiveSwing = 0.75;
  bool has_idle_scores = false;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    std::vector<Range> values(calibrating_[0][index].size(), kEmptyRange);
    Range all = kEmptyRange;
    for (const std::vector<Tensor>& sample : calibrating_) {
      const std::span<const float> given = sample[index].values<float>();
      for (size_t i = 0; i < given.size(); ++i) values[i] = Union(values[i], {given[i], given[i]});
      Widen(all, given);
    }
    const bool are_probabilities = outputs_[index].kind == Kind::kProbabilities;
    const auto swings = [](Range value) { return value.max - value.min >= kDecisiveSwing; };
    if (are_probabilities && std::ranges::any_of(values, swings)) return false;
    has_idle_scores |= are_probabilities || (!outputs_[index].is_signal && LooksLikeIdleLogits(all));
  }
  return has_idle_scores;
}

void Judge::Conclude(const Output& output, const Tally& tally, Verdict& verdict) const {
  const double loss = tally.Loss(output);
  QuantizationLoss::Output& figures = verdict.figures.outputs.emplace_back(QuantizationLoss::Output{
      output.name, tally.cosines / tally.samples, std::pow(10, -tally.sums.snr_db() / 20), loss});
  if (tally.decisions > 0) figures.agreement = 1 - static_cast<double>(tally.misses) / tally.decisions;

  const double of_decisions = max_loss_ ? 0 : ExcessOfCount(tally.clear_misses, tally.decisions, kPoorShareOfClasses);
  const double counted_loss = output.kind == Kind::kIntegers && !max_loss_ ? 0 : loss;
  // Variances from few samples are noisy, and the worst of several values will look bad by chance. So the limits widen.
  const auto samples = static_cast<double>(batch_ * (calibrating_.size() + held_out_.size()));
  const double doubt = output.kind == Kind::kQuantities ? 1 + 4 / std::max(samples - 1, 1.0) : 1;
  const double usual = output.kind == Kind::kFeatures ? kPoorLossOfFeatures : kPoorLoss;
  const double poor = max_loss_.value_or(std::min(usual * doubt, kLossOfNearConstant));
  const double wanted = max_loss_.value_or(std::min(WantedLoss(output.kind == Kind::kQuantities, macs_) * doubt, poor));
  verdict.excess = std::max({verdict.excess, counted_loss / wanted, of_decisions});
  if (counted_loss > poor) {
    verdict.fault = Formatted("the error of output %s is %.3g times its spread between samples, and the limit is %.3g",
                              Quoted(output.name), loss, poor);
  } else if (of_decisions > 1) {
    verdict.fault = Formatted("output %s gives a different answer from the float network in %d of %d cases",
                              Quoted(output.name), tally.misses, tally.decisions);
  }
}

Status Judge::CountBoxes(Tensors expected, Tensors actual, QuantizationLoss::Boxes& boxes) const {
  KILN_ASSIGN_OR_RETURN(const std::vector<DetectedBox> wanted, detector_(expected));
  KILN_ASSIGN_OR_RETURN(const std::vector<DetectedBox> found, detector_(actual));
  boxes.expected += std::ranges::count(wanted, true, &DetectedBox::is_confident);
  boxes.lost += CountUnmatched(wanted, found);
  boxes.invented += CountUnmatched(found, wanted);
  return OkStatus();
}

StatusOr<Verdict> Judge::Assess(const GraphRunner& run) const {
  // Every call of a sequence has to run anyway, and the few that matter may be any of them.
  const bool judges_all = calibration_.samples->is_sequence() && held_out_.size() == calibration_.held_out;
  Results expected = held_out_;
  if (judges_all || expected.empty()) expected.insert(expected.end(), calibrating_.begin(), calibrating_.end());
  const size_t count = std::min(expected.size(), judges_all ? SIZE_MAX : calibration_.most_judged);
  std::vector<Tally> tallies(outputs_.size());
  QuantizationLoss::Boxes boxes;
  const auto visit = [&](size_t i, size_t position, Tensors results) {
    if (i == tallies.size()) return CountBoxes(expected[position], AllAsFloats(results), boxes);
    const Tensor actual = AsFloats(results[i]);
    for (int64_t row = 0, size = actual.size() / batch_; row < batch_; ++row) {
      tallies[i].Add(outputs_[i], actual.values<float>().subspan(row * size, size),
                     expected[position][i].values<float>().subspan(row * size, size));
    }
    return OkStatus();
  };
  KILN_RETURN_IF_ERROR(Stream(calibration_.WithHeldOut(), count, run, tallies.size() + (detector_ ? 1 : 0), visit));

  Verdict verdict{{.samples = count,
                   .calibration_samples = calibration_.sample_count(),
                   .held_out = !held_out_.empty() && !judges_all}};
  for (size_t i = 0; i < tallies.size(); ++i) Conclude(outputs_[i], tallies[i], verdict);
  if (!detector_) return verdict;
  verdict.figures.boxes = boxes;
  const double of_boxes = max_loss_ ? 0 : ExcessOfCount(boxes.lost + boxes.invented, boxes.expected, kPoorShareOfBoxes);
  verdict.excess = std::max(verdict.excess, of_boxes);
  if (of_boxes > 1) {
    verdict.fault =
        Formatted("it loses %d of %d confident boxes, and invents %d", boxes.lost, boxes.expected, boxes.invented);
  }
  return verdict;
}

StatusOr<Verdict> Judge::Assess(const Graph& graph) const {
  KILN_ASSIGN_OR_RETURN(const GraphRunner run, RunnerOf(graph, calibration_));
  return Assess(run);
}

StatusOr<double> Judge::TotalError(const Graph& graph) const {
  KILN_ASSIGN_OR_RETURN(const GraphRunner run, RunnerOf(graph, calibration_));
  std::vector<Similarity> sums(outputs_.size());
  KILN_RETURN_IF_ERROR(
      Stream(calibration_, calibrating_.size(), run, sums.size(), [&](size_t i, size_t position, Tensors results) {
        sums[i] += Similarity::Of(AsFloats(results[i]).values<float>(), calibrating_[position][i].values<float>());
        return OkStatus();
      }));
  double total = 0;
  for (const Similarity& sum : sums) total += std::pow(10, -sum.snr_db() / 10);
  return total;
}

}  // namespace kiln

// Passes rename, merge and transpose results, so a result is paired by its values. Names only settle doubts.
#include "kiln/driver/compare.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/json.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/similarity.h"
#include "kiln/driver/caller_steps.h"
#include "kiln/ir/target.h"

namespace kiln {
namespace {

constexpr double kFloatDecibels = 60;
constexpr double kQuantizedDecibels = 15;
// With fewer values than this, a fitted scale would explain chance.
constexpr int64_t kLeastToFit = 16;
// The least R² at which two results count as the same layer.
constexpr double kLeastShare = 0.5;
constexpr ptrdiff_t kMostCandidates = 256;

struct Result {
  std::string name, op;
  Tensor real;
  // Bytes whose scale the file does not tell, as in the KPU's memory.
  bool is_raw;
};

// A tensor as channels by positions. That is the same for NCHW at axis 1 and for NHWC at axis 3.
struct Channels {
  std::span<const float> values;
  AxisSplit split;

  int64_t count() const { return split.size; }
  int64_t positions() const { return split.outer * split.inner; }
  double at(int64_t channel, int64_t position) const {
    return values[(position / split.inner * split.size + channel) * split.inner + position % split.inner];
  }
};

// One way to pair the elements of two results.
struct Alignment {
  Channels actual, expected;
  // Quantisation may scale and centre each channel, and a kmodel does not say how.
  bool is_fitted;
};

struct Agreement {
  Similarity sums;
  double variance = 0, max_difference = 0;

  // 1 - R², against the variance within channels. For a single value it is against the signal.
  double unexplained() const { return sums.noise == 0 ? 0 : sums.noise / (variance > 0 ? variance : sums.signal); }
};

// Least squares for each channel. `rough` samples a few channels and positions.
Agreement Measure(const Alignment& pair, bool rough) {
  const auto& [actual, expected, is_fitted] = pair;
  const int64_t channel_step = rough ? CeilDiv(actual.count(), 16) : 1;
  const int64_t step = rough ? (actual.positions() / 128) | 1 : 1;
  Agreement result;
  for (int64_t c = 0; c < actual.count(); c += channel_step) {
    // Equal infinities, and two NaNs, agree.
    const auto for_each = [&](const auto& visit) {
      for (int64_t p = 0; p < actual.positions(); p += step) {
        const double x = actual.at(c, p), y = expected.at(c, p);
        if (std::isfinite(y) || !(x == y || (std::isnan(x) && std::isnan(y)))) visit(x, y);
      }
    };
    double n = 0, sum_x = 0, sum_y = 0, xx = 0, xy = 0, yy = 0;
    for_each([&](double x, double y) { ++n, sum_x += x, sum_y += y, xx += x * x, xy += x * y, yy += y * y; });
    if (n == 0) continue;

    double scale = 1, offset = 0;
    if (is_fitted) {
      scale = n * xx > sum_x * sum_x ? (n * xy - sum_x * sum_y) / (n * xx - sum_x * sum_x) : 0;
      offset = (sum_y - scale * sum_x) / n;
    }
    for_each([&](double x, double y) {
      const double difference = std::abs(scale * x + offset - y);
      result.sums.noise += difference * difference;
      if (!(difference <= result.max_difference) && !std::isnan(result.max_difference))
        result.max_difference = difference;
    });
    result.sums.signal += yy;
    result.variance += std::max(yy - sum_y * sum_y / n, 0.0);
  }
  return result;
}

// Element by element in memory order, and then for each pair of axes that might be the channels.
std::vector<Alignment> Alignments(const Result& actual, const Result& expected, bool may_rescale) {
  const std::span<const float> x = actual.real.values<float>(), y = expected.real.values<float>();
  const bool is_raw = actual.is_raw || expected.is_raw;
  const AxisSplit whole{1, 1, actual.real.size()};
  std::vector<Alignment> all = {{{x, whole}, {y, whole}, false}};
  if (is_raw && whole.inner > 2) all.push_back({{x, whole}, {y, whole}, true});

  // A kmodel may not record a shape.
  const auto shape_of = [](const Result& one, const Result& other) {
    return (one.real.type().rank() > 1 ? one : other).real.shape();
  };
  const Shape a = shape_of(actual, expected), b = shape_of(expected, actual);
  if (a.size() < 2 || b.size() < 2) return all;
  for (const int64_t axis_a : {ptrdiff_t{1}, std::ssize(a) - 1}) {
    for (const int64_t axis_b : {ptrdiff_t{1}, std::ssize(b) - 1}) {
      // A channel of one value has no variance to explain.
      if (a[axis_a] != b[axis_b] || a[axis_a] == whole.inner) continue;
      const Channels from{x, SplitAtAxis(a, axis_a)}, to{y, SplitAtAxis(b, axis_b)};
      all.push_back({from, to, false});
      if ((is_raw || may_rescale) && from.positions() >= kLeastToFit) all.push_back({from, to, true});
    }
  }
  return all;
}

struct Match {
  const Result* expected = nullptr;
  Alignment alignment{};
  Agreement agreement;
};

// A fitted alignment has more parameters, so it must gain 3 dB to win.
Match Align(const Result& actual, const Result& expected, bool may_rescale, bool rough) {
  const auto cost = [](const Match& match) {
    return (match.alignment.is_fitted ? 3 : 0) - match.agreement.sums.snr_db();
  };
  Match best;
  for (const Alignment& alignment : Alignments(actual, expected, may_rescale)) {
    const Match match{&expected, alignment, Measure(alignment, rough)};
    if (best.expected == nullptr || cost(match) < cost(best)) best = match;
  }
  return best;
}

// The candidate with the best R², where one of the same name gets a 10% bonus. Null if there is none.
Match BestMatch(const Result& actual, std::span<const Result* const> candidates, bool may_rescale) {
  const Result* best = nullptr;
  double lowest = INFINITY;
  for (const Result* expected : candidates) {
    const double unexplained = std::fmin(Align(actual, *expected, may_rescale, true).agreement.unexplained(), 1e30);
    const double cost = (unexplained + 1e-30) * (expected->name == actual.name ? 1 : 1.1);
    if (cost < lowest) std::tie(best, lowest) = std::pair(expected, cost);
  }
  return best != nullptr ? Align(actual, *best, may_rescale, false) : Match{};
}

Comparison::Pair Describe(const Result& actual, const Match& match) {
  return {actual.name.empty() ? match.expected->name : actual.name,
          actual.op,
          actual.real.shape(),
          match.expected->name,
          match.agreement.sums.snr_db(),
          match.agreement.max_difference,
          match.alignment.is_fitted};
}

struct Run {
  std::vector<Result> steps, outputs;
  bool has_integers = false;
};

// `calls` calls in a row, of which the last is kept.
using CallInputs = std::function<StatusOr<std::vector<Tensor>>(size_t call)>;
StatusOr<Run> Trace(const Program& program, size_t calls, const CallInputs& inputs_of) {
  Run run;
  const auto result = [&](const std::string& name, const std::string& op, const Tensor& tensor) {
    const bool is_raw = tensor.dtype() == DType::kUInt8 && !tensor.type().quantization;
    return Result{name, op, AsFloats(tensor), is_raw};
  };
  const StepObserver keep = [&](const std::string& name, const std::string& op, const Tensor& tensor) {
    if (tensor.size() > 0) run.steps.push_back(result(name, op, tensor));
  };
  KILN_ASSIGN_OR_RETURN(const Program whole, WithTail(program));
  KILN_ASSIGN_OR_RETURN(Session session, whole.CreateSession());
  std::vector<Tensor> outputs;
  for (size_t call = 0; call < calls; ++call) {
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs, inputs_of(call));
    KILN_ASSIGN_OR_RETURN(outputs, session.Run(inputs, call + 1 == calls ? keep : nullptr));
  }
  const NetInfo& info = whole.info();
  for (size_t i = 0; i < outputs.size(); ++i)
    run.outputs.push_back({info.outputs[i].name, "output", AsFloats(outputs[i]), false});
  run.has_integers = std::min(info.bits, info.activation_bits) < 32;
  return run;
}

class Comparer {
 public:
  Comparer(const Run& earlier, const Run& later, std::optional<double> threshold_db)
      : earlier_(earlier), later_(later), may_rescale_(earlier.has_integers || later.has_integers) {
    result_.threshold_db = threshold_db.value_or(may_rescale_ ? kQuantizedDecibels : kFloatDecibels);
    for (const Result& step : earlier.steps) {
      by_size_[step.real.size()].push_back(&step);
      if (!step.name.empty()) final_by_name_[step.name] = &step;
    }
  }

  StatusOr<Comparison> Finish() && {
    for (const Result& step : later_.steps) PairStep(step);
    DropHelpers();
    FindParting();
    for (size_t i = 0; i < later_.outputs.size(); ++i) PairOutput(i);
    if (result_.outputs.empty())
      return Invalid("the two have no output in common, so they are not forms of one network at one size");
    return std::move(result_);
  }

 private:
  bool IsLow(const Comparison::Pair& pair) const { return pair.snr_db < result_.threshold_db; }

  // Results with as many elements. In a long unrolled network, only those near the last match.
  std::span<const Result* const> Candidates(const Result& step) {
    const std::vector<const Result*>& all = by_size_[step.real.size()];
    const ptrdiff_t near = std::ranges::lower_bound(all, last_) - all.begin();
    const ptrdiff_t count = std::min(std::ssize(all), kMostCandidates);
    return std::span(all).subspan(std::clamp<ptrdiff_t>(near - count / 2, 0, std::ssize(all) - count), count);
  }

  // An intermediate result, such as a partial sum, may correlate with its layer's input. Its size gives it away.
  bool IsPartial(const Result& step, const Match& match) const {
    const auto whole = final_by_name_.find(step.name);
    return whole != final_by_name_.end() && match.expected <= whole->second &&
           step.real.size() != whole->second->real.size() && match.agreement.sums.snr_db() < result_.threshold_db;
  }

  void PairStep(const Result& step) {
    CancellationPoint();
    const std::span<const Result* const> candidates = Candidates(step);
    Match match = BestMatch(step, candidates, may_rescale_);
    if (!(match.agreement.unexplained() < 1 - kLeastShare)) {
      std::vector<const Result*> namesakes;
      std::ranges::copy_if(candidates, std::back_inserter(namesakes),
                           [&](const Result* other) { return !step.name.empty() && other->name == step.name; });
      match = BestMatch(step, namesakes, may_rescale_);
    }
    if (match.expected == nullptr || IsPartial(step, match)) {
      ++result_.unpaired;
      return;
    }

    // A copy or a conversion only repeats the result before it.
    const Comparison::Pair pair = Describe(step, match);
    const auto [seen, is_new] = last_db_.try_emplace(last_ = match.expected, pair.snr_db);
    const bool was_low = seen->second < result_.threshold_db;
    if (is_new || IsLow(pair) != was_low) result_.layers.push_back(pair);
    seen->second = pair.snr_db;
  }

  // A layer that became several steps is judged by the one that completes it, which has its name or its result.
  void DropHelpers() {
    std::vector<Comparison::Pair> kept;
    std::map<std::string, bool> layers, results;
    for (const Comparison::Pair& pair : std::vector(result_.layers.rbegin(), result_.layers.rend())) {
      const auto ends_well = [&](std::map<std::string, bool>& verdicts, const std::string& name) {
        return verdicts.try_emplace(name, !IsLow(pair)).first->second && !name.empty();
      };
      const bool layer_ends_well = ends_well(layers, pair.name);
      const bool is_helper = (ends_well(results, pair.counterpart) || layer_ends_well) && IsLow(pair);
      if (!is_helper) kept.push_back(pair);
    }
    result_.unpaired += result_.layers.size() - kept.size();
    result_.layers.assign(kept.rbegin(), kept.rend());
  }

  // No scale can be fitted to channels of one value, so an equalised vector may look wrong. It is skipped if a later
  // layer agrees.
  void FindParting() {
    const std::vector<Comparison::Pair>& layers = result_.layers;
    for (size_t i = 0; i < layers.size() && !result_.parts_at; ++i) {
      const Shape& shape = layers[i].shape;
      const bool is_vector = !shape.empty() && ElementCount(shape) < kLeastToFit * std::ranges::max(shape);
      const auto is_low = [&](const Comparison::Pair& pair) { return IsLow(pair); };
      const bool recovers = may_rescale_ && is_vector && !std::ranges::all_of(std::span(layers).subspan(i), is_low);
      if (IsLow(layers[i]) && !recovers) result_.parts_at = i;
    }
  }

  // By name, or by position if a file has no names.
  void PairOutput(size_t index) {
    const Result& output = later_.outputs[index];
    const std::vector<Result>& others = earlier_.outputs;
    const auto namesake = std::ranges::find(others, output.name, &Result::name);
    const bool by_position = (namesake == others.end() && others.size() == later_.outputs.size()) ||
                             (index < others.size() && others[index].name == output.name);
    const Result* other = by_position ? &others[index] : namesake != others.end() ? &*namesake : nullptr;
    if (other == nullptr || other->real.size() != output.real.size() || output.real.size() == 0) return;
    result_.outputs.push_back(Describe(output, Align(output, *other, false, false)));
  }

  const Run &earlier_, &later_;
  bool may_rescale_;
  std::map<int64_t, std::vector<const Result*>> by_size_;
  std::map<std::string, const Result*> final_by_name_;
  std::map<const Result*, double> last_db_;
  const Result* last_ = nullptr;
  Comparison result_;
};

// A later stage has merged layers, so each of its results has a counterpart in an earlier one, but not the reverse.
bool IsLater(const NetInfo& a, const NetInfo& b) {
  const auto rank = [](const NetInfo& info) {
    auto stage = Stage::kParsed;
    while (stage != Stage::kGenerated && Name(stage) != info.stage)
      stage = static_cast<Stage>(static_cast<int>(stage) + 1);
    return std::pair(stage, std::ranges::count(info.tags, "fused", &Tag::name));
  };
  return rank(a) > rank(b);
}

StatusOr<Comparison> CompareCalls(const Program& a, const CallInputs& inputs_of_a, const Program& b,
                                  const CallInputs& inputs_of_b, size_t calls, std::optional<double> threshold_db) {
  KILN_ASSIGN_OR_RETURN(Run earlier, Trace(a, calls, inputs_of_a));
  KILN_ASSIGN_OR_RETURN(Run later, Trace(b, calls, inputs_of_b));
  if (IsLater(a.info(), b.info())) std::swap(earlier, later);
  return Comparer(earlier, later, threshold_db).Finish();
}

}  // namespace

static void to_json(Json& json, const Comparison::Pair& pair) {
  json = {{"name", pair.name},        {"op", pair.op},
          {"shape", pair.shape},      {"counterpart", pair.counterpart},
          {"snr_db", pair.snr_db},    {"max_difference", pair.max_difference},
          {"rescaled", pair.rescaled}};
}

StatusOr<Comparison> ComparePrograms(const Program& a, std::span<const Tensor> inputs_of_a, const Program& b,
                                     std::span<const Tensor> inputs_of_b, std::optional<double> threshold_db) {
  const auto always = [](std::span<const Tensor> inputs) {
    return [inputs](size_t) { return std::vector(inputs.begin(), inputs.end()); };
  };
  return Guarded([&] { return CompareCalls(a, always(inputs_of_a), b, always(inputs_of_b), 1, threshold_db); });
}

StatusOr<Comparison> ComparePrograms(const Program& a, const Dataset& samples_of_a, const Program& b,
                                     const Dataset& samples_of_b, std::optional<double> threshold_db) {
  const auto reading = [](const Dataset& samples) { return [&samples](size_t call) { return samples.Get(call); }; };
  const bool has_state = !a.info().state.empty() || !b.info().state.empty();
  const size_t calls = has_state ? std::min(samples_of_a.size(), samples_of_b.size()) : 1;
  return Guarded([&] { return CompareCalls(a, reading(samples_of_a), b, reading(samples_of_b), calls, threshold_db); });
}

std::string ToJson(const Comparison& comparison) {
  return Dump({{"threshold_db", comparison.threshold_db},
               {"parts_at", comparison.parts_at ? Json(*comparison.parts_at) : Json()},
               {"unpaired", comparison.unpaired},
               {"outputs", comparison.outputs},
               {"layers", comparison.layers}});
}

}  // namespace kiln

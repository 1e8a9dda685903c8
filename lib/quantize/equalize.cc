#include "quantize/equalize.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <unordered_set>

#include "kiln/ir/ops.h"
#include "quantize/channel_classes.h"
#include "quantize/channel_map.h"
#include "quantize/encoding.h"
#include "quantize/observe.h"

namespace kiln {
namespace {

double Magnitude(Range range) { return std::max(-range.min, range.max); }

// The factor for a channel that could be `headroom` times larger. Unseen inputs will exceed the calibrated range, and
// by more in a quiet channel, so the factor is headroom^power with a power below 1. The power falls towards 0 with
// little evidence. It is also low if the samples lack what the network detects, since the channels that respond to that
// have hardly been seen.
double FactorFor(double headroom, double evidence, bool lacks_objects) {
  const double power = lacks_objects ? 0.25 : 0.8;
  constexpr double kHalfTrust = 32;
  constexpr double kLargest = 256;
  const double trust = 1 / (1 + std::pow(kHalfTrust / evidence, 2));
  return std::clamp(std::pow(headroom, power * trust), 1.0, kLargest);
}

// The effective number of independent samples behind a channel's range. A feature map's pixels are strongly correlated,
// so only the cube root of their number counts.
double Evidence(const Observed& observed, size_t samples) {
  const AxisSplit split = observed.split();
  return static_cast<double>(samples) * std::cbrt(static_cast<double>(split.outer * split.inner));
}

// An encoding or a clamp, whose capacity the scaled channels must not exceed.
struct Ceiling {
  double capacity = 0;
  // Each channel's class and magnitude.
  std::vector<std::pair<size_t, double>> channels;
  // Whether the capacity is set beforehand. If not, it is that of the largest channel.
  bool is_rigid = false;
  bool is_encoding = true;
};

// How many times larger each class could be, under the tightest of its ceilings. A ceiling that is not rigid and holds
// a single family grows with it, so a branch that is small beside another at a concat can rise as a whole.
std::vector<double> Headrooms(const std::vector<Ceiling>& ceilings, ChannelClasses& classes) {
  constexpr double kUnlimited = std::numeric_limits<double>::infinity();
  const auto family = [&](const std::pair<size_t, double>& channel) { return classes.FamilyOf(channel.first); };
  const auto follows = [&](const Ceiling& ceiling) {
    return !ceiling.is_rigid &&
           std::ranges::adjacent_find(ceiling.channels, std::not_equal_to(), family) == ceiling.channels.end();
  };
  std::vector<double> rises(classes.limit(), kUnlimited);
  rises[ChannelClasses::kFixed] = 1;
  for (const Ceiling& ceiling : ceilings) {
    if (follows(ceiling)) continue;
    for (const auto& channel : ceiling.channels) {
      rises[family(channel)] = std::min(rises[family(channel)], ceiling.capacity / channel.second);
    }
  }

  std::vector<double> headrooms(classes.limit(), kUnlimited);
  std::vector<bool> is_rounded(classes.limit());
  for (const Ceiling& ceiling : ceilings) {
    const bool rises_too = follows(ceiling);
    for (const auto& channel : ceiling.channels) {
      const double rise = rises_too && rises[family(channel)] != kUnlimited ? rises[family(channel)] : 1;
      headrooms[channel.first] = std::min(headrooms[channel.first], rise * ceiling.capacity / channel.second);
      if (ceiling.is_encoding) is_rounded[channel.first] = true;
    }
  }
  for (size_t id = 0; id < headrooms.size(); ++id)
    headrooms[id] = is_rounded[id] && id > ChannelClasses::kFixed ? headrooms[id] : 1;
  return headrooms;
}

// Moves each range so that it lies evenly around zero, and gives where its middle was.
std::vector<float> Centre(std::vector<Range>& ranges) {
  std::vector<float> centres;
  for (Range& range : ranges) {
    const float centre = centres.emplace_back(std::midpoint(range.min, range.max));
    range = {range.min - centre, range.max - centre};
  }
  return centres;
}

// Whether the reader can fold a per-channel shift into its bias. One that pads cannot, since its padding is not
// shifted.
bool CanTakeShift(Use use) {
  if (use.index != 0 || !HasScalableWeights(*use.node)) return false;
  const NodeRef<Conv2D> conv(*use.node);
  const auto pads = [](const WindowAxis& axis) { return axis.pad_before + axis.pad_after > 0; };
  return !conv || !(pads(conv->window.y) || pads(conv->window.x));
}

class Equalizer {
 public:
  Equalizer(Graph& graph, const QuantizationScheme& scheme, const Selection& selection, ChannelClasses classes)
      : graph_(graph),
        dtype_(scheme.activations),
        step_(scheme.rescale_step),
        selection_(selection),
        classes_(std::move(classes)) {}

  Status Run(const Calibration& calibration) {
    KILN_RETURN_IF_ERROR(ChooseFactors(calibration));
    // Factors are looked up by value, so the graph's edges change only afterwards.
    for (Node* node : graph_.Snapshot()) {
      if (HasScalableWeights(*node)) ScaleWeights(*node);
    }
    for (Node* node : classes_.rescaled()) KILN_RETURN_IF_ERROR(RescaleAfter(*node));
    graph_.EraseDeadNodes();
    return OkStatus();
  }

 private:
  Status ChooseFactors(const Calibration& calibration) {
    std::vector<Observed> observed;
    for (const EncodingGroup& group : selection_.groups) {
      for (const Value* source : group.sources) observed.push_back({source, classes_.AxisOf(source)});
    }
    for (const auto& [value, bound] : classes_.bounded()) observed.push_back({value, classes_.AxisOf(value)});
    KILN_ASSIGN_OR_RETURN(std::vector<std::vector<Range>> ranges, ObserveRanges(graph_, observed, calibration));

    std::vector<Ceiling> ceilings;
    std::vector<std::pair<const Value*, std::vector<Range>>> uncentred;
    size_t next = 0;
    for (const EncodingGroup& group : selection_.groups) {
      Ceiling& ceiling = ceilings.emplace_back(Ceiling{.capacity = Magnitude(group.required)});
      for (const Quantization& given : group.given)
        ceiling.capacity = std::max(ceiling.capacity, Magnitude(RangeOf(given, dtype_)));
      ceiling.is_rigid = ceiling.capacity > 0;
      for (const Value* source : group.sources) {
        if (observed[next].axis == 1 && CanCentre(source)) {
          uncentred.emplace_back(source, ranges[next]);
          centres_[source] = Centre(ranges[next]);
        }
        for (const Range range : ranges[next]) ceiling.capacity = std::max(ceiling.capacity, Magnitude(range));
        AddChannels(ceiling, observed[next], ranges[next]);
        ++next;
      }
    }
    for (const auto& [value, bound] : classes_.bounded()) {
      AddChannels(ceilings.emplace_back(Ceiling{.capacity = bound, .is_rigid = true, .is_encoding = false}),
                  observed[next], ranges[next]);
      ++next;
    }

    std::vector<double> evidence(classes_.limit(), std::numeric_limits<double>::infinity());
    for (const Observed& one : observed) {
      for (const size_t id : ClassesOf(one))
        evidence[id] = std::min(evidence[id], Evidence(one, calibration.sample_count()));
    }
    std::ranges::transform(
        Headrooms(ceilings, classes_), evidence, std::back_inserter(factors_),
        [&](double headroom, double seen) { return FactorFor(headroom, seen, calibration.lacks_objects); });
    if (step_ == 1) return OkStatus();
    RoundFactorsDown();
    for (const auto& [value, channels] : uncentred) {
      if (IsRescaled(value->producer())) ShareCentres(value, channels);
    }
    return OkStatus();
  }

  // Channels with one factor get one centre too.
  void ShareCentres(const Value* value, const std::vector<Range>& ranges) {
    const std::vector<float> factors = MapOf(value).factors;
    std::map<float, Range> unions;
    for (size_t c = 0; c < ranges.size(); ++c) {
      Range& all = unions.try_emplace(factors[c], ranges[c]).first->second;
      all = Union(all, ranges[c]);
    }
    for (size_t c = 0; c < ranges.size(); ++c)
      centres_[value][c] = std::midpoint(unions[factors[c]].min, unions[factors[c]].max);
  }

  // For a target where each different factor after an activation has a cost. Rounds those factors down to powers of the
  // step, and further until each is shared by enough channels.
  void RoundFactorsDown() {
    constexpr int64_t kMostFactors = 8;
    std::vector<bool> is_settled(factors_.size());
    for (const Node* node : classes_.rescaled()) {
      std::vector<size_t> ids = classes_.Along(node->result(), 1);
      const int64_t fewest = CeilDiv(std::ssize(ids), kMostFactors);
      std::erase_if(ids, [&](size_t id) { return is_settled[id]; });
      std::ranges::stable_sort(ids, std::greater(), [&](size_t id) { return factors_[id]; });
      const auto power = [&](int64_t i) {
        return static_cast<float>(std::pow(step_, std::floor(std::log(factors_[ids[i]]) / std::log(step_))));
      };
      for (int64_t first = 0, end = 0; first < std::ssize(ids); first = end) {
        end = std::min<int64_t>(first + fewest, std::ssize(ids));
        const float factor = power(end - 1);
        while (end < std::ssize(ids) && power(end) == factor) ++end;
        for (int64_t i = first; i < end; ++i) factors_[ids[i]] = factor;
      }
      for (const size_t id : ids) is_settled[id] = true;
    }
  }

  std::vector<size_t> ClassesOf(const Observed& observed) {
    return observed.axis ? classes_.Along(observed.value, *observed.axis) : std::vector{ChannelClasses::kFixed};
  }

  void AddChannels(Ceiling& ceiling, const Observed& observed, const std::vector<Range>& ranges) {
    const std::vector<size_t> ids = ClassesOf(observed);
    for (size_t c = 0; c < ids.size(); ++c) {
      if (Magnitude(ranges[c]) > 0) ceiling.channels.emplace_back(ids[c], Magnitude(ranges[c]));
    }
  }

  bool IsRescaled(const Node& node) const { return std::ranges::count(classes_.rescaled(), &node) > 0; }

  // Whether a shift for each channel can go from the node that makes the value straight into those that read it.
  bool CanCentre(const Value* value) const {
    const Node& producer = value->producer();
    const bool is_linear = HasScalableWeights(producer) && ClampOf(producer).is_everything();
    return (is_linear || IsRescaled(producer)) && std::ranges::all_of(value->uses(), CanTakeShift);
  }

  ChannelMap MapOf(const Value* value) {
    ChannelMap map;
    for (const size_t id : classes_.Along(value, 1)) map.factors.push_back(factors_[id]);
    const auto centred = centres_.find(value);
    map.centres = centred != centres_.end() ? centred->second : std::vector<float>(map.factors.size());
    return map;
  }

  void ScaleWeights(Node& layer) {
    if (layer.input(1)->constant()->size() == 0) return;
    LayerWeights folded = FoldChannelMaps(layer, MapOf(layer.input()), MapOf(layer.result()));
    graph_.SetInput({&layer, 1}, graph_.AddConstant(std::move(folded.weights)));
    graph_.SetInput({&layer, 2}, graph_.AddConstant(std::move(folded.bias)));
  }

  Status RescaleAfter(Node& node) {
    const ChannelMap map = MapOf(node.result());
    std::vector<float> shifts;
    std::ranges::transform(map.factors, map.centres, std::back_inserter(shifts),
                           [](float k, float centre) { return -k * centre; });
    Shape shape(node.result()->shape().size(), 1);
    shape[1] = std::ssize(shifts);

    const std::vector<Use> uses = node.result()->CopyUses();
    Rewriter rewriter(graph_, node);
    StatusOr<Value*> value = node.result();
    const auto apply = [&](Binary::Kind kind, const std::vector<float>& numbers, float neutral) {
      if (std::ranges::count(numbers, neutral) == std::ssize(numbers)) return;
      value = rewriter.Rebuild(node, Binary{kind}, {value, rewriter.Constant(Tensor::Of(shape, numbers))});
    };
    apply(Binary::Kind::kMul, map.factors, 1);
    apply(Binary::Kind::kAdd, shifts, 0);
    KILN_RETURN_IF_ERROR(value.status());
    for (const Use use : uses) graph_.SetInput(use, *value);
    return OkStatus();
  }

  Graph& graph_;
  DType dtype_;
  double step_;
  const Selection& selection_;
  ChannelClasses classes_;
  std::vector<float> factors_;  // By class.
  std::unordered_map<const Value*, std::vector<float>> centres_;
};

}  // namespace

Status Equalize(Graph& graph, const Machine& machine, const QuantizationScheme& scheme, const Selection& selection,
                const Calibration& calibration) {
  const std::unordered_set<const Node*> selected(selection.nodes.begin(), selection.nodes.end());
  const auto can_rescale = [&](const Node& node) {
    return scheme.rescales_after_activation && node.is<Unary>() && selected.contains(&node) &&
           machine.IsInternal(node.input()) && scheme.rescales_after_activation(node);
  };
  KILN_ASSIGN_OR_RETURN(ChannelClasses classes, ChannelClasses::Trace(graph, can_rescale));
  return Equalizer(graph, scheme, selection, std::move(classes)).Run(calibration);
}

}  // namespace kiln

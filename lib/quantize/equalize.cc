#include "quantize/equalize.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "kiln/ir/ops.h"
#include "quantize/channel_classes.h"
#include "quantize/encoding.h"
#include "quantize/observe.h"

namespace kiln {
namespace {

double Magnitude(Range range) { return std::max(-range.min, range.max); }

// The factor for a channel that could be `room` times larger. Other samples will take it beyond what these did, and
// the quieter it was here the further, so it is given only a part of that room.
double FactorFor(double room) {
  constexpr double kHeadroom = 1.0;
  constexpr double kPower = 0.75;
  constexpr double kLargest = 256;
  return std::clamp(std::pow(room / kHeadroom, kPower), 1.0, kLargest);
}

class Equalizer {
 public:
  Equalizer(Graph& graph, DType dtype, const Selection& selection, ChannelClasses classes)
      : graph_(graph), dtype_(dtype), selection_(selection), classes_(std::move(classes)) {}

  Status Run(const Calibration& calibration) {
    KILN_RETURN_IF_ERROR(ChooseFactors(calibration));
    // Factors are looked up by value, so the graph's edges change only afterwards.
    for (Node* node : graph_.Snapshot()) {
      if (HasScalableWeights(*node)) ScaleWeights(*node);
    }
    for (Node* node : classes_.rescaled()) KILN_RETURN_IF_ERROR(MultiplyAfter(*node));
    graph_.EraseDeadNodes();
    return OkStatus();
  }

 private:
  Status ChooseFactors(const Calibration& calibration) {
    std::vector<Observed> observed;
    for (const EncodingGroup& group : selection_.groups) {
      for (const Value* source : group.sources) observed.push_back({source, classes_.AxisOf(source)});
    }
    const size_t stored = observed.size();
    for (const auto& [value, bound] : classes_.bounded()) observed.push_back({value, classes_.AxisOf(value)});
    KILN_ASSIGN_OR_RETURN(const std::vector<std::vector<Range>> ranges, ObserveRanges(graph_, observed, calibration));

    std::vector<Range> totals;
    for (const EncodingGroup& group : selection_.groups) {
      totals.push_back(group.required);
      for (const Quantization& given : group.given) totals.back() = Union(totals.back(), RangeOf(given, dtype_));
    }
    for (size_t i = 0; i < stored; ++i) {
      Range& total = totals[selection_.group_of.at(observed[i].value)];
      for (const Range range : ranges[i]) total = Union(total, range);
    }

    // A class grows no further than the fullest of its tensors allows.
    constexpr double kUnseen = std::numeric_limits<double>::infinity();
    std::vector<double> rooms(classes_.limit(), kUnseen);
    for (size_t i = 0; i < observed.size(); ++i) {
      if (!observed[i].axis) continue;
      const std::vector<size_t> ids = classes_.Along(observed[i].value, *observed[i].axis);
      for (size_t c = 0; c < ids.size(); ++c) {
        if (Magnitude(ranges[i][c]) == 0 || (i >= stored && rooms[ids[c]] == kUnseen)) continue;
        const double limit = i < stored ? Magnitude(totals[selection_.group_of.at(observed[i].value)])
                                        : classes_.bounded()[i - stored].second;
        rooms[ids[c]] = std::min(rooms[ids[c]], limit / Magnitude(ranges[i][c]));
      }
    }
    for (const double room : rooms) factors_.push_back(room == kUnseen ? 1 : static_cast<float>(FactorFor(room)));
    factors_[ChannelClasses::kAny] = factors_[ChannelClasses::kFixed] = 1;
    return OkStatus();
  }

  std::vector<float> FactorsOf(const Value* value) {
    std::vector<float> factors;
    for (const size_t id : classes_.Along(value, 1)) factors.push_back(factors_[id]);
    return factors;
  }

  void ScaleWeights(Node& layer) {
    const std::vector<float> in = FactorsOf(layer.input());
    std::vector<float> out = FactorsOf(layer.result());
    if (std::ranges::count(classes_.rescaled(), &layer) > 0) std::ranges::fill(out, 1);
    const Tensor& weights = *layer.input(1)->constant();
    const Tensor bias = Dequantize(*layer.input(2)->constant());
    if (weights.size() == 0) return;

    const AxisSplit split = SplitAtAxis(weights.shape(), 1);
    const int64_t group_filters = split.outer * split.size / std::ssize(in);
    Tensor new_weights(weights.type());
    Tensor new_bias(bias.type());
    for (int64_t filter = 0, i = 0; filter < split.outer; ++filter) {
      new_bias.mutable_values<float>()[filter] = bias.values<float>()[filter] * out[filter];
      for (int64_t channel = 0; channel < split.size; ++channel) {
        const float factor = out[filter] / in[filter / group_filters * split.size + channel];
        for (const int64_t end = i + split.inner; i < end; ++i) {
          new_weights.mutable_values<float>()[i] = weights.values<float>()[i] * factor;
        }
      }
    }
    graph_.SetInput({&layer, 1}, graph_.AddConstant(std::move(new_weights)));
    graph_.SetInput({&layer, 2}, graph_.AddConstant(std::move(new_bias)));
  }

  Status MultiplyAfter(Node& node) {
    Value* value = node.result();
    const std::vector<float> factors = FactorsOf(value);
    if (std::ranges::count(factors, 1.0F) == std::ssize(factors)) return OkStatus();
    Shape shape(value->shape().size(), 1);
    shape[1] = std::ssize(factors);
    const std::vector<Use> uses(value->uses().begin(), value->uses().end());
    KILN_ASSIGN_OR_RETURN(Value* scaled, Rewriter(graph_, node)
                                             .Rebuild(node, Binary{Binary::Kind::kMul},
                                                      {value, graph_.AddConstant(Tensor::Of(shape, factors))}));
    for (const Use use : uses) graph_.SetInput(use, scaled);
    return OkStatus();
  }

  Graph& graph_;
  DType dtype_;
  const Selection& selection_;
  ChannelClasses classes_;
  std::vector<float> factors_;  // By class.
};

}  // namespace

Status Equalize(Graph& graph, const Machine& machine, const QuantizationScheme& scheme, const Selection& selection,
                const Calibration& calibration) {
  const std::unordered_set<const Node*> selected(selection.nodes.begin(), selection.nodes.end());
  const auto can_rescale = [&](const Node& node) {
    return scheme.rescales_after_activation && node.is<Unary>() && selected.contains(&node) &&
           machine.IsInternal(node.input());
  };
  KILN_ASSIGN_OR_RETURN(ChannelClasses classes, ChannelClasses::Trace(graph, can_rescale));
  return Equalizer(graph, scheme.activations, selection, std::move(classes)).Run(calibration);
}

}  // namespace kiln

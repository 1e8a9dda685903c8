#include "quantize/quantize.h"

#include <algorithm>
#include <cmath>

#include "ir/blame.h"
#include "ir/weights.h"
#include "kiln/ir/ops.h"
#include "quantize/body_samples.h"
#include "quantize/encoding.h"
#include "quantize/equalize.h"
#include "quantize/measure.h"
#include "quantize/observe.h"
#include "quantize/parallel.h"
#include "quantize/statistics.h"

namespace kiln {
namespace {

// Whether a target can use weights as the model has them.
bool AreUsable(const Tensor& weights, const WeightFormat& format) {
  const std::optional<Quantization>& quantization = weights.type().quantization;
  if (!quantization || 8 * SizeOf(weights.dtype()) != format.bits) return false;
  const auto [least, most] = std::ranges::minmax(quantization->zero_points);
  return least == most && (!quantization->per_axis() || quantization->axis == 0) &&
         FitsAccumulator(weights, format.accumulator_bits);
}

// A per-channel encoding for a head. Each channel's range is widened by half, within the whole tensor's, since the
// samples may lack what it detects.
Quantization EncodeChannels(const std::vector<Range>& channels, Range whole, const ScoreRange& scores, DType dtype) {
  Quantization encoding{.axis = 1};
  for (const Range seen : channels) {
    const float margin = std::max((seen.max - seen.min) * 0.25F, (whole.max - whole.min) / 1024);
    const Range widened = {whole.Clamp(seen.min - margin), whole.Clamp(seen.max + margin)};
    const Quantization one = EncodeRange(Union(widened, scores.Covering(seen)), dtype);
    encoding.scales.push_back(one.scale());
    encoding.zero_points.push_back(one.zero_point());
  }
  return encoding;
}

bool HasLayers(const Subgraph& body) {
  return std::ranges::any_of(AllNodes(*body), [](const Node* node) { return node->op().info().has_weights; });
}

class Quantizer {
 public:
  Quantizer(Graph& graph, const Machine& machine, const QuantizationRequest& request, QuantizationFindings& findings)
      : graph_(graph),
        machine_(machine),
        request_(request),
        calibration_(request.calibration),
        format_{request.options.weight_bits, request.scheme.accumulator_bits, request.options.compensate_rounding,
                request.options.correct_bias},
        findings_(findings),
        decisions_{request.scheme.activations} {}

  Status Run() {
    KILN_ASSIGN_OR_RETURN(EncodedGraph encoded, Calibrate());
    NoteChangedEncodings();
    if (judge_) {
      KILN_ASSIGN_OR_RETURN(findings_.report.layers,
                            MeasureLayers(graph_, machine_, encoded, calibration_.Step(0.85, 1)));
      findings_.calibrated = {std::move(graph_), std::move(selection_), std::move(decisions_), calibration_,
                              *std::move(judge_)};
      findings_.calibrated->calibration.on_progress = nullptr;
    }
    graph_ = std::move(encoded.graph);
    return OkStatus();
  }

  StatusOr<Verdict> Rehearse() {
    KILN_ASSIGN_OR_RETURN(const EncodedGraph encoded, Calibrate());
    return judge_ ? judge_->Assess(encoded.graph) : InternalError("a rehearsal needs samples");
  }

 private:
  StatusOr<EncodedGraph> Calibrate() {
    KILN_RETURN_IF_ERROR(Reselect());
    KILN_RETURN_IF_ERROR(ReleaseWeights());
    if (calibration_.samples != nullptr) {
      KILN_ASSIGN_OR_RETURN(
          judge_, Judge::Of(graph_, calibration_.Step(0, 0.05), request_.detector, request_.options.max_error));
      calibration_.lacks_objects = judge_->SawNothingDetected();
    }
    if (calibration_.samples != nullptr && request_.options.equalize) {
      KILN_RETURN_IF_ERROR(Equalize(graph_, machine_, request_.scheme, selection_, calibration_.Step(0.05, 0.3)));
      KILN_RETURN_IF_ERROR(Reselect());
    }
    const bool clips = request_.options.ranges != RangeMethod::kMinMax;
    KILN_ASSIGN_OR_RETURN(statistics_, CollectStatistics(graph_, selection_, calibration_.Step(0.3, 0.85), clips));
    KILN_RETURN_IF_ERROR(RoundWeights());
    for (const Node* node : selection_.quantized_inside) KILN_RETURN_IF_ERROR(AtNode(QuantizeInside(*node), *node));
    WidenDegenerateRanges();
    for (size_t i = 0; request_.options.output_channel_ranges && i < selection_.heads.size(); ++i) {
      const size_t group = selection_.group_of.at(selection_.heads[i]->result());
      const Range whole = Union(statistics_.ranges[group], selection_.groups[group].required);
      decisions_.head_encodings.push_back(EncodeChannels(statistics_.channel_ranges[i], whole,
                                                         selection_.groups[group].scores, decisions_.activations));
    }
    KILN_RETURN_IF_ERROR(ChooseRanges());
    return Encode(graph_, machine_, selection_, decisions_);
  }

  Status Reselect() {
    KILN_ASSIGN_OR_RETURN(selection_, SelectNodes(graph_, machine_, request_.scheme, request_.will_quantize));
    return OkStatus();
  }

  // Dequantises the weights that the model came with, so that they are quantised afresh. They are kept only if the
  // target can use them and the layer's result has an encoding too.
  Status ReleaseWeights() {
    for (Node* node : selection_.nodes) {
      if (!node->op().info().has_weights) continue;
      if (!HasConstantWeights(*node)) return AtNode(Unsupported("only constant weights can be quantised"), *node);
      const Tensor weights = *node->input(1)->constant();
      if (!weights.type().quantization) continue;
      const bool whole_layer = machine_.LayerResult(*node)->type().quantization.has_value();
      if (whole_layer && AreUsable(weights, format_)) continue;
      graph_.SetInput({node, 1}, graph_.AddConstant(Dequantize(weights)));
      requantized_weights_.push_back(node->id());
    }
    return OkStatus();
  }

  Status RoundWeights() {
    std::vector<const Node*> layers;
    std::ranges::copy_if(selection_.nodes, std::back_inserter(layers), [](const Node* node) {
      return node->op().info().has_weights && !node->input(1)->type().quantization;
    });
    for (const Node* layer : layers) {
      decisions_.weights[layer];
      const bool has_function = machine_.LayerResult(*layer) != layer->result();
      if (request_.scheme.approximates_activations && has_function && statistics_.moments.contains(layer))
        decisions_.spreads[layer];
    }
    return ParallelFor(layers.size(), calibration_.threads, [&](size_t i) -> Status {
      const Node* layer = layers[i];
      const auto moments = statistics_.moments.find(layer);
      const LayerWeights real{*layer->input(1)->constant(), Dequantize(*layer->input(2)->constant())};
      if (const auto spreads = decisions_.spreads.find(layer); spreads != decisions_.spreads.end())
        spreads->second = moments->second.SpreadsOf(real.weights, real.bias);
      const StatusOr<LayerWeights> rounded =
          QuantizeWeights(real, moments != statistics_.moments.end() ? &moments->second : nullptr, format_);
      if (rounded.ok()) decisions_.weights.at(layer) = *rounded;
      return AtNode(rounded.status(), *layer);
    });
  }

  Status QuantizeInside(const Node& node) {
    if (calibration_.samples == nullptr) return OkStatus();
    const auto& with_roundings = machine_.converter(node)->with_roundings;
    Decisions::Inside inside{.op = with_roundings ? with_roundings(*graph_.node(node.id())) : node.op()};
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const Tensor* weights = node.input(i)->constant();
      if (!IsWeights(node, i) || weights == nullptr || weights->type().quantization) continue;
      const Tensor no_bias(TensorType{.shape = {weights->shape()[0]}});
      KILN_ASSIGN_OR_RETURN(const LayerWeights rounded, QuantizeWeights({*weights, no_bias}, nullptr, {}));
      inside.weights[i] = rounded.weights;
    }
    std::vector<Subgraph> bodies = BodiesOf(node.op());
    if (std::ranges::any_of(bodies, HasLayers)) {
      KILN_ASSIGN_OR_RETURN(const std::vector<SampleList> samples,
                            SamplesOfBodies(graph_, node, calibration_.Step(0.85, 0.85)));
      // A body that seldom runs stays in float: its ranges would be poor, and the judge might never see it run.
      const size_t enough = std::min<size_t>(50, (calibration_.sample_count() + 1) / 2);
      for (size_t i = 0; i < bodies.size(); ++i) {
        if (samples[i].size() < enough || !HasLayers(bodies[i])) continue;
        KILN_ASSIGN_OR_RETURN(bodies[i], QuantizeBody(*bodies[i], samples[i]));
      }
      inside.op = WithBodies(node.op(), bodies);
    }
    if (!inside.weights.empty() || bodies != BodiesOf(node.op())) decisions_.insides.emplace(&node, std::move(inside));
    return OkStatus();
  }

  // A body is calibrated as a network of its own. It is judged only as a part of the whole.
  StatusOr<Subgraph> QuantizeBody(const Graph& original, const SampleList& inputs) const {
    KILN_ASSIGN_OR_RETURN(
        const Samples samples,
        Samples::Load({inputs.size(), [&](size_t i) { return inputs[i]; }, true}, calibration_.threads));
    QuantizationRequest request = request_;
    request.calibration = {
        .samples = &samples, .make_runner = calibration_.make_runner, .threads = calibration_.threads};
    request.detector = nullptr;
    Graph body = original.Clone();
    QuantizationFindings unused;
    KILN_ASSIGN_OR_RETURN(EncodedGraph encoded, Quantizer(body, machine_, request, unused).Calibrate());
    return Subgraph(std::move(encoded.graph));
  }

  // A result that was nearly constant on the samples would get a scale far finer than the effect of one step of the
  // layer's input. That resolves nothing, and needs requantisation multipliers beyond what a device has.
  void WidenDegenerateRanges() {
    constexpr float kShareOfOneStep = 1.0F / 16;
    for (const Node* layer : selection_.nodes) {
      if (!decisions_.weights.contains(layer) || machine_.IsInternal(layer->input())) continue;
      EncodingGroup& group = selection_.groups[selection_.group_of.at(machine_.LayerResult(*layer))];
      if (!group.given.empty()) continue;
      const float step = EncodingOf(selection_.group_of.at(layer->input()), RangeMethod::kMinMax).scale();
      const Range seen = Union(group.required, statistics_.ranges[&group - selection_.groups.data()]);
      const size_t head = std::ranges::find(selection_.heads, layer) - selection_.heads.begin();
      const Tensor& weights = *layer->input(1)->constant();
      Observed{layer->input(1), 0}.ForEachRun(weights, [&](int64_t filter, std::span<const float> values) {
        float least = 0;
        for (const float weight : values) least += std::abs(weight) * step * kShareOfOneStep;
        if (seen.max - seen.min < least) group.required.max = std::max(group.required.max, seen.min + least);
        if (head == selection_.heads.size()) return;
        Range& channel = statistics_.channel_ranges[head][filter];
        channel.max = std::max(channel.max, channel.min + least);
      });
    }
  }

  // An encoding that the model came with stands if it holds the whole group, to within a step.
  Quantization EncodingOf(size_t index, RangeMethod method) const {
    const EncodingGroup& group = selection_.groups[index];
    const std::optional<Histogram>& histogram = statistics_.histograms[index];
    Range range = Union(group.required, histogram ? histogram->Choose(method) : statistics_.ranges[index]);
    if (group.given.empty()) range = group.scores.Covering(range);
    for (const Quantization& given : group.given) range = Union(range, RangeOf(given, decisions_.activations));
    for (const Quantization& given : group.given) {
      const Range held = RangeOf(given, decisions_.activations);
      if (range.min >= held.min - given.scale() && range.max <= held.max + given.scale()) return given;
    }
    return EncodeRange(range, decisions_.activations);
  }

  StatusOr<std::vector<Quantization>> EncodingsBy(RangeMethod method) const {
    std::vector<Quantization> encodings(selection_.groups.size());
    KILN_RETURN_IF_ERROR(ParallelFor(encodings.size(), calibration_.threads, [&](size_t i) {
      encodings[i] = EncodingOf(i, method);
      return OkStatus();
    }));
    return encodings;
  }

  // Clipping is kept only if the outputs then measure better than with min/max.
  Status ChooseRanges() {
    using enum RangeMethod;
    const RangeMethod asked = request_.options.ranges;
    KILN_ASSIGN_OR_RETURN(decisions_.encodings, EncodingsBy(kMinMax));
    if (!judge_ || asked == kMinMax || (asked == kAuto && calibration_.lacks_objects)) return OkStatus();
    QuantizationReport& report = findings_.report;

    double least_error = 0;
    Decisions trial = decisions_;
    for (const RangeMethod method : {kMinMax, kPercentile, kKl, kMse}) {
      if (method != kMinMax && asked != kAuto && asked != method) continue;
      KILN_ASSIGN_OR_RETURN(trial.encodings, EncodingsBy(method));
      if (method != kMinMax && trial.encodings == decisions_.encodings) continue;
      KILN_ASSIGN_OR_RETURN(const EncodedGraph encoded, Encode(graph_, machine_, selection_, trial));
      KILN_ASSIGN_OR_RETURN(const double error, judge_->TotalError(encoded.graph));
      if (method != kMinMax && error >= least_error) continue;
      std::tie(report.ranges, least_error, decisions_.encodings) = std::tie(method, error, trial.encodings);
    }
    if (asked != kAuto && asked != report.ranges) {
      findings_.notes.push_back(
          Formatted("%s ranges measured no better than minmax, which is used instead", Name(asked)));
    }
    return OkStatus();
  }

  void NoteChangedEncodings() {
    std::vector<size_t> rescaled;
    for (const Node* node : graph_.order()) {
      const auto group = node->results().empty() ? selection_.group_of.end() : selection_.group_of.find(node->result());
      if (group == selection_.group_of.end() || !node->result()->type().quantization || node->is<Constant>()) continue;
      if (AsByteEncoding(node->result()->type(), decisions_.activations) != decisions_.encodings[group->second])
        rescaled.push_back(node->id());
    }
    const auto note = [&](const std::vector<size_t>& ids, std::string_view what) {
      if (ids.empty()) return;
      findings_.notes.push_back(Formatted("requantised the %s of %s%s", what, Describe(*graph_.node(ids[0])),
                                          ids.size() > 1 ? Formatted(" and %d more", ids.size() - 1) : ""));
    };
    note(requantized_weights_, "weights");
    note(rescaled, "result");
  }

  Graph& graph_;
  const Machine& machine_;
  const QuantizationRequest& request_;
  Calibration calibration_;
  WeightFormat format_;
  QuantizationFindings& findings_;

  std::optional<Judge> judge_;
  Selection selection_;
  Statistics statistics_;
  Decisions decisions_;
  std::vector<size_t> requantized_weights_;
};

// A held-out sample may hold an extreme, so it is better to calibrate on all. That is done if a rehearsal, which is a
// quick calibration on a few of the others, already passes held-out validation.
Status UseAllSamplesIfProven(const Graph& graph, const Machine& machine, QuantizationRequest& request,
                             QuantizationFindings& findings) {
  constexpr size_t kRehearsalSamples = 24, kFewestJudged = 16;
  if (request.calibration.held_out == 0) return OkStatus();
  QuantizationRequest quick = request;
  quick.options.ranges = RangeMethod::kMinMax;
  quick.calibration.most_used = std::max(kRehearsalSamples, request.calibration.sample_count() / 4);
  quick.calibration.on_progress = nullptr;
  Graph copy = graph.Clone();
  QuantizationFindings unused;
  KILN_ASSIGN_OR_RETURN(Verdict verdict, Quantizer(copy, machine, quick, unused).Rehearse());
  if (verdict.excess > 1) return OkStatus();
  findings.held_out_loss = verdict.worst_loss();
  // A held-out sample may be an outlier that coarsens the scales for the rest, so other samples judge the result too.
  if (!request.calibration.samples->is_sequence())
    request.calibration.most_judged = std::max(2 * request.calibration.held_out, kFewestJudged);
  request.calibration.held_out = 0;
  return OkStatus();
}

}  // namespace

Pass QuantizeGraph(const Machine& machine, QuantizationRequest request, QuantizationFindings& findings) {
  return {"quantize", [&machine, &findings, asked = std::move(request)](Graph& graph) -> Status {
            QuantizationRequest settled = asked;
            KILN_RETURN_IF_ERROR(UseAllSamplesIfProven(graph, machine, settled, findings));
            return Quantizer(graph, machine, settled, findings).Run();
          }};
}

}  // namespace kiln

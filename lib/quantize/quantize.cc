#include "quantize/quantize.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "quantize/encoding.h"

namespace kiln {
namespace {

std::vector<Node*> ChooseNodes(const Graph& graph, const Machine& machine) {
  std::vector<Node*> chosen;
  std::vector<bool> is_chosen(graph.id_limit());
  const auto arrives_quantized = [&](const Value* value) {
    return is_chosen[value->producer().id()] || value->type().quantization;
  };
  for (Node* node : graph.order()) {
    const RegisteredConverter* converter = machine.converter(*node);
    if (converter == nullptr || converter->precision == Precision::kFloat) continue;
    if (converter->precision == Precision::kEither && !std::ranges::all_of(node->inputs(), arrives_quantized)) continue;
    if (converter->has_integer_form && !converter->has_integer_form(*node)) continue;
    chosen.push_back(node);
    is_chosen[node->id()] = true;
  }
  return chosen;
}

// The range of each value. Values that must share one form a set, whose range is the union of its members'.
class RangeSets {
 public:
  void Add(const Value* value) {
    if (!index_.try_emplace(value, values_.size()).second) return;
    parents_.push_back(values_.size());
    values_.push_back(value);
  }
  std::span<const Value* const> values() const { return values_; }
  void SetObserved(std::vector<Range> ranges) { ranges_ = std::move(ranges); }

  Status Apply(const RangeFixes& fixes) {
    for (const auto& [value, range] : fixes.covered) {
      if (!index_.contains(value)) return NotAnActivation();
      Widen(Root(value), range);
    }
    for (const auto& [a, b] : fixes.shared) {
      if (!index_.contains(a) || !index_.contains(b)) return NotAnActivation();
      Widen(Root(a), RangeOf(b));
      parents_[Root(b)] = Root(a);
      shared_.insert({a, b});
    }
    return OkStatus();
  }

  Range RangeOf(const Value* value) { return ranges_[Root(value)]; }
  bool IsShared(const Value* value) const { return shared_.contains(value); }

 private:
  static Status NotAnActivation() { return InternalError("a range fix-up names a value that is not being quantised"); }

  size_t Root(const Value* value) {
    size_t i = index_.at(value);
    while (parents_[i] != i) i = parents_[i] = parents_[parents_[i]];
    return i;
  }
  void Widen(size_t set, Range by) {
    ranges_[set] = {std::min(ranges_[set].min, by.min), std::max(ranges_[set].max, by.max)};
  }

  std::vector<const Value*> values_;
  std::unordered_map<const Value*, size_t> index_;
  std::unordered_set<const Value*> shared_;
  std::vector<size_t> parents_;
  std::vector<Range> ranges_;
};

class Quantizer {
 public:
  Quantizer(Graph& graph, const Machine& machine, QuantizationScheme scheme)
      : graph_(graph), machine_(machine), scheme_(scheme), nodes_(ChooseNodes(graph, machine)) {}

  Status Run(const Calibration& calibration) {
    KILN_RETURN_IF_ERROR(FindRanges(calibration));
    const std::vector<TensorInfo> promised = OutputInfo(graph_);
    for (Node* node : nodes_) {
      if (const Status status = QuantizeNode(*node); !status.ok()) return WithContext(status, Describe(*node));
    }
    for (size_t i = 0; i < promised.size(); ++i) {
      Node* output = graph_.outputs()[i];
      if (output->input()->type() == promised[i].type) continue;
      KILN_ASSIGN_OR_RETURN(Value* restored, graph_.InsertOnEdge({output, 0}, Convert{}));
      KILN_RETURN_IF_ERROR(graph_.SetEncoding(restored, promised[i].type.dtype, promised[i].type.quantization));
    }
    graph_.EraseDeadNodes();
    return OkStatus();
  }

 private:
  Status FindRanges(const Calibration& calibration) {
    RangeFixes fixes;
    for (Node* node : nodes_) {
      for (const size_t i : ActivationOperands(*node)) ranges_.Add(node->input(i));
      for (const Value& result : node->results()) ranges_.Add(&result);
      if (const auto& fix = machine_.converter(*node)->fix_ranges) fix(*node, fixes);
    }
    KILN_ASSIGN_OR_RETURN(std::vector<Range> observed, ObserveRanges(graph_, ranges_.values(), calibration));
    ranges_.SetObserved(std::move(observed));
    return ranges_.Apply(fixes);
  }

  Quantization EncodingOf(const Value* value) { return EncodeRange(ranges_.RangeOf(value), scheme_.activations); }

  // The value as a quantised node reads it. One that came quantised keeps its scale unless it has to share another's.
  StatusOr<Value*> Quantized(Value* value) {
    const TensorType& type = value->type();
    const bool usable = type.quantization && type.dtype == scheme_.activations &&
                        (!ranges_.IsShared(value) || type.quantization == EncodingOf(value));
    if (usable) return value;
    Value*& converted = conversions_[value];
    if (converted == nullptr) {
      KILN_ASSIGN_OR_RETURN(converted, graph_.Add(Convert{}, {value}, value->producer().name));
      KILN_RETURN_IF_ERROR(graph_.SetEncoding(converted, scheme_.activations, EncodingOf(value)));
    }
    return converted;
  }

  Status QuantizeNode(Node& node) {
    for (const size_t i : ActivationOperands(node)) {
      if (machine_.IsInternal(node.input())) break;
      KILN_ASSIGN_OR_RETURN(Value* input, Quantized(node.input(i)));
      graph_.SetInput({&node, i}, input);
    }
    if (node.op().info().has_weights) {
      if (!HasConstantWeights(node)) return Unsupported("only constant weights can be quantised");
      KILN_ASSIGN_OR_RETURN(Tensor weights, QuantizeWeights(Dequantize(*node.input(1)->constant())));
      graph_.SetInput({&node, 1}, graph_.AddConstant(std::move(weights)));
    }
    for (Value& result : node.results()) {
      if (machine_.IsInternal(&result)) continue;
      KILN_RETURN_IF_ERROR(graph_.SetEncoding(&result, scheme_.activations, EncodingOf(&result)));
    }
    return OkStatus();
  }

  Graph& graph_;
  const Machine& machine_;
  QuantizationScheme scheme_;
  std::vector<Node*> nodes_;
  RangeSets ranges_;
  std::unordered_map<const Value*, Value*> conversions_;
};

}  // namespace

Pass QuantizeGraph(const Machine& machine, QuantizationScheme scheme, Calibration calibration) {
  return {"quantize", [&machine, scheme, samples = std::move(calibration)](Graph& graph) {
            return Quantizer(graph, machine, scheme).Run(samples);
          }};
}

}  // namespace kiln

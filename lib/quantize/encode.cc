#include "quantize/encode.h"

#include <algorithm>

#include "ir/blame.h"
#include "quantize/encoding.h"

namespace kiln {
namespace {

class Encoder {
 public:
  Encoder(const Graph& original, const Machine& machine, const Selection& selection, const Decisions& decisions)
      : original_(original),
        machine_(machine),
        selection_(selection),
        decisions_(decisions),
        graph_(original.Clone()) {}

  StatusOr<EncodedGraph> Run() {
    KILN_RETURN_IF_ERROR(AdoptElementType());
    for (const Node* node : selection_.nodes) KILN_RETURN_IF_ERROR(AtNode(EncodeNode(*node), *node));
    for (const Node* node : selection_.quantized_inside) EncodeInside(*node);
    for (size_t i = 0; i < decisions_.head_encodings.size(); ++i) {
      if (std::ranges::count(selection_.nodes, selection_.heads[i]) == 0) continue;  // It is tried in float.
      KILN_RETURN_IF_ERROR(EncodePerChannel(*selection_.heads[i], decisions_.head_encodings[i]));
    }
    KILN_RETURN_IF_ERROR(RestoreStoredValues());
    graph_.EraseDeadNodes();
    return EncodedGraph{std::move(graph_), std::move(results_)};
  }

 private:
  TensorType StoredType(const Value* value) const {
    return {decisions_.activations, value->shape(), decisions_.encodings[selection_.group_of.at(value)]};
  }

  Status Store(Value* value, const TensorType& type) {
    return graph_.SetEncoding(value, type.dtype, type.quantization);
  }

  // int8 and uint8 hold the same real numbers if their zero points are 128 apart.
  Status AdoptElementType() {
    for (const Node* node : original_.order()) {
      if (node->op().info().sees_stored_values) continue;
      for (const Value& result : node->results()) {
        const std::optional<Quantization> same = AsByteEncoding(result.type(), decisions_.activations);
        if (same) KILN_RETURN_IF_ERROR(graph_.SetEncoding(graph_.Twin(&result), decisions_.activations, same));
      }
    }
    return OkStatus();
  }

  // An original value in its group's encoding. All selected readers share one conversion.
  StatusOr<Value*> Stored(const Value* original) {
    Value* value = graph_.Twin(original);
    if (value->type() == StoredType(original)) return value;
    Value*& converted = conversions_[original];
    if (converted != nullptr) return converted;
    // A constant stays one, since a target's choice of what to fuse may depend on that.
    if (const Tensor* constant = value->constant())
      return converted = graph_.AddConstant(Quantize(Dequantize(*constant), StoredType(original)));
    KILN_ASSIGN_OR_RETURN(converted, graph_.Add(Convert{}, {value}, value->producer().name));
    KILN_RETURN_IF_ERROR(Store(converted, StoredType(original)));
    results_.emplace_back(original, converted);
    return converted;
  }

  Status EncodeNode(const Node& original) {
    Node& node = *graph_.node(original.id());
    for (const size_t i : StoredOperands(original, machine_)) {
      KILN_ASSIGN_OR_RETURN(Value* operand, Stored(original.input(i)));
      graph_.SetInput({&node, i}, operand);
    }
    if (const auto changed = decisions_.weights.find(&original); changed != decisions_.weights.end()) {
      SetWeights(node, changed->second);
      if (decisions_.spreads.contains(&original)) node.spreads = decisions_.spreads.at(&original);
    }
    for (const Value& result : original.results()) {
      if (machine_.IsInternal(&result)) continue;
      KILN_RETURN_IF_ERROR(Store(graph_.Twin(&result), StoredType(&result)));
      if (!original.op().info().moves_data) results_.emplace_back(&result, graph_.Twin(&result));
    }
    return OkStatus();
  }

  void EncodeInside(const Node& original) {
    const auto decided = decisions_.insides.find(&original);
    if (decided == decisions_.insides.end()) return;
    Node& node = *graph_.node(original.id());
    graph_.SetOp(node, decided->second.op);
    for (const auto& [operand, weights] : decided->second.weights)
      graph_.SetInput({&node, operand}, graph_.AddConstant(weights));
    for (const Value& result : original.results()) {
      if (!result.uses().empty() && result.type().Real().dtype == DType::kFloat32)
        results_.emplace_back(&result, graph_.Twin(&result));
    }
  }

  void SetWeights(Node& layer, const LayerWeights& weights) {
    graph_.SetInput({&layer, 1}, graph_.AddConstant(weights.weights));
    graph_.SetInput({&layer, 2}, graph_.AddConstant(weights.bias));
  }

  // Folds a per-channel encoding into the layer, which then computes levels, real / scale + zero point. A Reinterpret
  // reads those with the channels' scales. So no device needs more than a per-tensor encoding for a result.
  Status EncodePerChannel(const Node& original, const Quantization& channels) {
    Node& layer = *graph_.node(original.id());
    const Tensor& weights = *layer.input(1)->constant();
    const Tensor bias = Dequantize(*layer.input(2)->constant());
    const Quantization filters = weights.type().quantization.value_or(Quantization::PerTensor(1, 0));
    Quantization new_filters;
    std::vector<float> new_bias;
    for (size_t c = 0; c < channels.scales.size(); ++c) {
      new_filters.scales.push_back(
          std::max(filters.scales[c % filters.scales.size()] / channels.scales[c], std::numeric_limits<float>::min()));
      new_filters.zero_points.push_back(filters.zero_points[c % filters.scales.size()]);
      new_bias.push_back(bias.values<float>()[c] / channels.scales[c] + static_cast<float>(channels.zero_points[c]));
    }
    SetWeights(layer,
               {weights.ViewAs({weights.dtype(), weights.shape(), new_filters}), Tensor::Of(bias.shape(), new_bias)});

    Value* levels = layer.result();
    const std::vector<Use> uses = levels->CopyUses();
    KILN_RETURN_IF_ERROR(graph_.SetEncoding(levels, decisions_.activations, Quantization::PerTensor(1, 0)));
    const Reinterpret by_channel{{decisions_.activations, levels->shape(), channels}};
    KILN_ASSIGN_OR_RETURN(Value* real,
                          graph_.Add(Convert{}, {graph_.Add(by_channel, {levels}, layer.name)}, layer.name));
    for (const Use use : uses) graph_.SetInput(use, real);
    std::ranges::find(results_, original.result(), &ValuePair::first)->second = real;
    return OkStatus();
  }

  // Outputs, and other ops that see stored integers, get their operands converted back to the original types.
  Status RestoreStoredValues() {
    for (const Node* original : original_.order()) {
      Node* node = graph_.node(original->id());
      for (size_t i = 0; original->op().info().sees_stored_values && i < node->inputs().size(); ++i) {
        if (node->input(i)->type() == original->input(i)->type()) continue;
        KILN_ASSIGN_OR_RETURN(Value* restored, graph_.InsertOnEdge({node, i}, Convert{}));
        KILN_RETURN_IF_ERROR(Store(restored, original->input(i)->type()));
      }
    }
    return OkStatus();
  }

  const Graph& original_;
  const Machine& machine_;
  const Selection& selection_;
  const Decisions& decisions_;
  Graph graph_;
  std::vector<ValuePair> results_;
  std::unordered_map<const Value*, Value*> conversions_;
};

}  // namespace

StatusOr<EncodedGraph> Encode(const Graph& graph, const Machine& machine, const Selection& selection,
                              const Decisions& decisions) {
  return Encoder(graph, machine, selection, decisions).Run();
}

}  // namespace kiln

#include "import/onnx/dynamic_quantization.h"

#include <algorithm>
#include <unordered_map>

namespace kiln::onnx_import {
namespace {

using kiln_onnx::NodeProto;
using kiln_onnx::TensorProto;

class Restater {
 public:
  explicit Restater(const kiln_onnx::GraphProto& graph) {
    for (const TensorProto& weight : graph.initializer()) weights_[weight.name()] = &weight;
    for (const NodeProto& node : graph.node()) {
      for (const std::string& output : node.output()) producers_[output] = &node;
    }
  }

  // The nodes that stand for `scaled`, if that is Mul(Cast(product(bytes, W, zero, W's zero)), Mul(scale, W's scale)),
  // with each Mul either way round.
  std::vector<NodeProto> Restated(const NodeProto& scaled) {
    if (!Is(&scaled, "Mul", 2)) return {};
    const int side = Is(Producer(scaled.input(0)), "Cast", 1) ? 0 : 1;
    const NodeProto* const cast = Producer(scaled.input(side));
    const NodeProto* const scales = Producer(scaled.input(1 - side));
    if (!Is(cast, "Cast", 1) || !Is(scales, "Mul", 2) || !CastsToFloat(*cast)) return {};
    const NodeProto* const product = Producer(cast->input(0));
    const bool is_conv = Is(product, "ConvInteger", 3);
    if (!is_conv && !Is(product, "MatMulInteger", 3)) return {};
    const NodeProto* const quantize = Producer(product->input(0));
    if (!Is(quantize, "DynamicQuantizeLinear", 1) || quantize->output_size() != 3 ||
        quantize->output(0) != product->input(0) || quantize->output(2) != product->input(2))
      return {};
    const int own = scales->input(0) == quantize->output(1) ? 0 : 1;
    const std::string weight_scale = scales->input(1 - own);
    const std::string weight_zero = product->input_size() > 3 ? product->input(3) : "";
    if (scales->input(own) != quantize->output(1) || !weights_.contains(product->input(1))) return {};
    const bool may_have_columns = !is_conv && weights_[product->input(1)]->dims_size() == 2;
    const int64_t count = CountOf(weight_scale);
    if (count == 0 || (count > 1 && !may_have_columns) || (!weight_zero.empty() && CountOf(weight_zero) != count))
      return {};

    const std::string rounded = scaled.output(0) + "/rounded input", weights = scaled.output(0) + "/real weights";
    if (producers_.contains(rounded) || producers_.contains(weights)) return {};
    NodeProto real = NodeOf(is_conv ? "Conv" : "MatMul", {rounded, weights}, scaled.output(0));
    *real.mutable_attribute() = product->attribute();
    real.set_name(product->name());
    return {NodeOf("DequantizeLinear", {quantize->output().begin(), quantize->output().end()}, rounded),
            NodeOf("DequantizeLinear", {product->input(1), weight_scale, weight_zero}, weights), real};
  }

 private:
  const NodeProto* Producer(const std::string& name) { return producers_[name]; }

  static bool Is(const NodeProto* node, std::string_view op, int least_inputs) {
    return node != nullptr && node->op_type() == op && node->domain().empty() && node->input_size() >= least_inputs &&
           node->output_size() > 0;
  }

  static bool CastsToFloat(const NodeProto& cast) {
    return std::ranges::any_of(cast.attribute(), [](const kiln_onnx::AttributeProto& attribute) {
      return attribute.name() == "to" && attribute.i() == TensorProto::FLOAT;
    });
  }

  // The elements of an initialiser that is a scalar or a vector, and otherwise 0.
  int64_t CountOf(const std::string& name) const {
    const auto found = weights_.find(name);
    if (found == weights_.end() || found->second->dims_size() > 1) return 0;
    return found->second->dims_size() == 0 ? 1 : found->second->dims(0);
  }

  static NodeProto NodeOf(const char* op, const std::vector<std::string>& inputs, const std::string& output) {
    NodeProto node;
    node.set_op_type(op);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(output);
    return node;
  }

  std::unordered_map<std::string, const TensorProto*> weights_;
  std::unordered_map<std::string, const NodeProto*> producers_;
};

}  // namespace

void RestateDynamicProducts(kiln_onnx::GraphProto& graph) {
  const auto quantizes = [](const NodeProto& node) { return node.op_type() == "DynamicQuantizeLinear"; };
  if (std::ranges::none_of(graph.node(), quantizes)) return;
  Restater restater(graph);
  google::protobuf::RepeatedPtrField<NodeProto> nodes;
  for (const NodeProto& node : graph.node()) {
    const std::vector<NodeProto> restated = restater.Restated(node);
    nodes.Add(restated.begin(), restated.end());
    if (restated.empty()) *nodes.Add() = node;
  }
  graph.mutable_node()->Swap(&nodes);
}

}  // namespace kiln::onnx_import

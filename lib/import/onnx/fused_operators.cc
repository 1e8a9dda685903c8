// The fused operators that ONNX Runtime's optimiser writes. Each is decomposed again.
#include <algorithm>

#include "import/expression.h"
#include "import/onnx/values.h"
#include "ir/move_axis.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

// `parameters` are its alpha, beta and gamma, as far as they are given.
Built Activated(ModelBuilder& builder, const Built& sums, const std::string& name,
                const std::vector<float>& parameters) {
  constexpr std::string_view kActivations[] = {"Elu",      "HardSigmoid", "HardSwish",      "LeakyRelu",
                                               "Relu",     "Selu",        "Sigmoid",        "Softplus",
                                               "Softsign", "Tanh",        "ThresholdedRelu"};
  if (name.empty()) return sums;
  if (name == "Clip" && parameters.size() == 2) return builder.Add(Clamp{{parameters[0], parameters[1]}}, {sums});
  if (std::ranges::count(kActivations, name) == 0 || parameters.size() > 2)
    return Unsupported("activation %s is not supported", Quoted(name));
  OnnxNode::Attributes attributes;
  if (!parameters.empty()) attributes["alpha"] = parameters[0];
  if (parameters.size() == 2) attributes[name == "Selu" ? "gamma" : "beta"] = parameters[1];
  return BuildOperator(builder, name, {sums}, attributes);
}

Built FusedConv(OnnxNode& node, ModelBuilder& builder) {
  const Built conv = node.ImportAs("Conv", {node.input(0), node.input(1), node.optional_input(2)});
  const Built sums = WithBias(builder, conv, node.optional_input(3));
  return Activated(builder, sums, node.String("activation", ""),
                   node.Take<std::vector<float>>("activation_params").value_or(std::vector<float>()));
}

Built FusedGemm(OnnxNode& node, ModelBuilder& builder) {
  std::vector<float> parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const std::optional<float> number = node.Take<float>("activation_" + name)) parameters.push_back(*number);
  }
  const Built sums = node.ImportAs("Gemm", {node.input(0), node.input(1), node.optional_input(2)});
  return Activated(builder, sums, node.String("activation", ""), parameters);
}

Built FusedMatMul(OnnxNode& node, ModelBuilder& builder) {
  const auto operand = [&](size_t index, const std::string& letter) -> Built {
    KILN_ASSIGN_OR_RETURN(Value* value, node.input(index));
    const bool has_batch_inside = node.Flag("transBatch" + letter), is_transposed = node.Flag("trans" + letter);
    const int64_t rank = value->type().rank();
    if (rank < 2 || (!has_batch_inside && !is_transposed)) return value;
    Permutation order = MoveAxis(rank, 0, has_batch_inside ? rank - 2 : 0);
    if (is_transposed) std::swap(order.end()[-2], order.back());
    return builder.Transposed(value, order);
  };
  const Built left = operand(0, "A");
  return Expr(builder, MatrixProduct(builder, left, operand(1, "B"))) * node.Float("alpha", 1);
}

template <Unary::Kind kKind>
Built BiasedGelu(OnnxNode& node, ModelBuilder& builder) {
  return WithBias(builder, node.input(), node.optional_input(1)).Then(kKind);
}

Built QuickGelu(OnnxNode& node, ModelBuilder& builder) {
  return BuildOperator(builder, "Swish", {node.input()}, {{"alpha", node.Float("alpha", 1.702F)}});
}

Built NhwcMaxPool(OnnxNode& node, ModelBuilder& builder) {
  return ChannelsLast(builder, node.ImportAs("MaxPool", {ChannelsFirst(builder, node.input())}));
}

}  // namespace

OperatorTable FusedOperators() {
  return {
      {"com.microsoft.BiasGelu", BiasedGelu<Unary::Kind::kGelu>},
      {"com.microsoft.FastGelu", BiasedGelu<Unary::Kind::kGeluTanh>},
      {"com.microsoft.FusedConv", FusedConv},
      {"com.microsoft.FusedGemm", FusedGemm},
      {"com.microsoft.FusedMatMul", FusedMatMul},
      {"com.microsoft.Gelu", BiasedGelu<Unary::Kind::kGelu>},
      {"com.microsoft.NhwcMaxPool", NhwcMaxPool},
      {"com.microsoft.QuickGelu", QuickGelu},
  };
}

}  // namespace kiln::onnx_import

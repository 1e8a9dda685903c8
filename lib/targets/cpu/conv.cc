// Convolutions and dense layers, which share a kernel and its packing of weights.
#include "targets/cpu/spatial.h"

namespace kiln::cpu {
namespace {

using kernels::kPanelWidth;

// Weights [O, C, taps] and bias [O] as the panels of params.h, each group starting a new one.
Tensor PackWeights(const Value& weights, const Value& bias, int64_t groups) {
  const Shape& shape = weights.shape();
  const int64_t group_outputs = shape[0] / groups;
  const int64_t panels = CeilDiv(group_outputs, kPanelWidth);
  const int64_t depth = ElementCount(shape) / shape[0];
  const int64_t taps = depth / shape[1];

  Tensor packed(TensorType{.shape = {groups * panels, 1 + depth, kPanelWidth}});
  const float* weight = weights.constant()->values<float>().data();
  for (int64_t filter = 0; filter < shape[0]; ++filter) {
    const int64_t within_group = filter % group_outputs;
    const int64_t panel = filter / group_outputs * panels + within_group / kPanelWidth;
    float* column = &packed.mutable_values<float>()[panel * (1 + depth) * kPanelWidth + within_group % kPanelWidth];
    column[0] = bias.constant()->values<float>()[filter];
    for (int64_t channel = 0; channel < shape[1]; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) column[(1 + tap * shape[1] + channel) * kPanelWidth] = *weight++;
    }
  }
  return packed;
}

StatusOr<Value*> LowerConv(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const Operands operands = {ToNhwc(rewriter, conv.input()), conv.weights(), conv.bias()};
  return ToNchw(rewriter, rewriter.Rebuild(conv, ConvNhwc{*conv}, operands));
}

StatusOr<Layer> ConvertConv(NodeRef<ConvNhwc> node) {
  const Conv2D& conv = node->conv;
  const Shape& input = node.input()->shape();
  const Shape& output = node.result()->shape();
  const bool depthwise = conv.IsDepthwise(node.weights()->shape());
  const int64_t groups = depthwise ? 1 : conv.groups;
  const kernels::ConvParams params{ToWindowParams(conv.window, input, output), Narrow(groups),
                                   Narrow(input[3] / groups), Narrow(output[3] / groups), ToBounds(conv.clamp)};
  Layer layer{.kernel = depthwise ? "depthwise" : "conv",
              .arguments = ToBytes(params),
              .inputs = {node.input(), PackWeights(*node.weights(), *node.bias(), groups)}};
  if (node.node().inputs().size() == 4) layer.inputs.emplace_back(node.input(3));
  return layer;
}

StatusOr<Layer> ConvertDense(NodeRef<Dense> dense) {
  const Shape input = WithRank(dense.input()->shape(), 4);
  const Shape output = WithRank(dense.result()->shape(), 4);
  const kernels::ConvParams params{ToWindowParams({}, input, output), 1, Narrow(input[3]), Narrow(output[3]),
                                   ToBounds(dense->clamp)};
  return Layer{.kernel = "conv",
               .arguments = ToBytes(params),
               .inputs = {dense.input(), PackWeights(*dense.weights(), *dense.bias(), 1)}};
}

// clamp(conv(x) + y) => conv(x, residual y), which saves a pass over memory.
template <size_t kSide>
Match FuseResidual(NodeRef<Binary> add, Rewriter& rewriter) {
  if (add->kind != Binary::Kind::kAdd || add.node().device != kCpu.name) return NoMatch("not an add on the CPU");
  const NodeRef<ConvNhwc> conv = FusibleProducer<ConvNhwc>(add.input(kSide));
  if (!conv) return NoMatch("the operand comes from another op, or has other users");
  if (conv.node().inputs().size() == 4 || !conv->conv.clamp.is_everything()) return NoMatch("its epilogue is taken");
  if (add.input(0)->type() != add.input(1)->type()) return NoMatch("the add broadcasts");

  ConvNhwc fused = *conv;
  fused.conv.clamp = add->clamp;
  const Operands operands = {conv.input(), conv.weights(), conv.bias(), add.input(1 - kSide)};
  return rewriter.Replace(add, rewriter.Rebuild(conv, fused, operands));
}

KILN_REGISTER_CONVERTER(kCpu,
                        Converter<Conv2D>{.limits = {{kConstantWeights, HasConstantWeights}}, .lower = LowerConv});
KILN_REGISTER_CONVERTER(kCpu, Converter<ConvNhwc>{.limits = {{kConstantWeights, HasConstantWeights}},
                                                  .convert = ConvertConv});
KILN_REGISTER_CONVERTER(kCpu,
                        Converter<Dense>{.limits = {{kConstantWeights, HasConstantWeights}}, .convert = ConvertDense});

}  // namespace

std::vector<Pattern> ConvFusionPatterns() { return {FuseResidual<0>, FuseResidual<1>}; }

}  // namespace kiln::cpu

// Convolutions, dense layers and matrix products, which share a kernel and its packing of weights.
#include "kernels/packing.h"
#include "targets/cpu/quantized_conv.h"
#include "targets/cpu/spatial.h"

namespace kiln::cpu {
namespace {

using kernels::kPanelWidth;

int64_t PackedFloats(const kernels::ConvParams& params, int64_t depth) {
  return params.groups * RoundUp(params.group_outputs, kPanelWidth) * (1 + depth);
}

// The node's weights are [O, inputs, taps...].
StatusOr<Layer> LayerWithWeights(const Node& node, const kernels::ConvParams& params, bool depthwise) {
  if (node.result()->type().quantization) return QuantizedConvLayer(node, params, depthwise);
  const Shape& shape = node.input(1)->shape();
  const int64_t depth = ElementCount(shape) / shape[0];
  const TensorType packed_type{.shape = {PackedFloats(params, depth)}};
  KILN_RETURN_IF_ERROR(Validate(packed_type));
  const kernels::UnpackedConvParams source{params, Narrow(depth), Narrow(depth / shape[1]), 1, 1, 0, 0};
  if (!HasConstantWeights(node)) {
    return Layer{.kernel = "unpacked_conv",
                 .arguments = ToBytes(source),
                 .inputs = {node.input(0), node.input(1), node.input(2)},
                 .scratch_bytes = packed_type.byte_size()};
  }

  Tensor packed(packed_type);
  PackWeights(source, Narrow(shape[1]), node.input(1)->constant()->values<float>().data(),
              node.input(2)->constant()->values<float>().data(), packed.mutable_values<float>().data());
  Layer layer{
      .kernel = depthwise ? "depthwise" : "conv", .arguments = ToBytes(params), .inputs = {node.input(), packed}};
  if (node.inputs().size() == 4) layer.inputs.emplace_back(node.input(3));
  return layer;
}

// A product of matrices is a 1x1 window over one row of pixels.
kernels::ConvParams ProductParams(int64_t rows, int64_t depth, int64_t columns, Range clamp) {
  return {ToWindowParams({}, {1, 1, rows, depth}, {1, 1, rows, columns}), 1, Narrow(depth), Narrow(columns),
          ToBounds(clamp)};
}

StatusOr<Value*> LowerConv(NodeRef<Conv2D> conv, Rewriter& rewriter) { return InNhwc(conv, ConvNhwc{*conv}, rewriter); }

StatusOr<Layer> ConvertConv(NodeRef<ConvNhwc> node) {
  const Conv2D& conv = node->conv;
  const Shape& input = node.input()->shape();
  const Shape& output = node.result()->shape();
  const bool depthwise = conv.IsDepthwise(node.weights()->shape()) && HasConstantWeights(node);
  const int64_t groups = depthwise ? 1 : conv.groups;
  const kernels::ConvParams params{ToWindowParams(conv.window, input, output), Narrow(groups),
                                   Narrow(input[3] / groups), Narrow(output[3] / groups), ToBounds(conv.clamp)};
  return LayerWithWeights(node, params, depthwise);
}

StatusOr<Layer> ConvertDense(NodeRef<Dense> dense) {
  const Shape& input = dense.input()->shape();
  return LayerWithWeights(dense, ProductParams(input[0], input[1], dense.result()->shape()[1], dense->clamp), false);
}

StatusOr<Layer> ConvertMatMul(NodeRef<MatMul> product) {
  const Shape& a = product.input(0)->shape();
  const Shape& b = product.input(1)->shape();
  const kernels::UnpackedConvParams params{.conv = ProductParams(a[1], a[2], b[2], {}),
                                           .output_stride = 1,
                                           .input_stride = Narrow(b[2]),
                                           .tap_stride = 0,
                                           .repeats = Narrow(product.result()->shape()[0]),
                                           .input_step = Narrow(BroadcastStrides(a)[0]),
                                           .weights_step = Narrow(BroadcastStrides(b)[0])};
  return Layer{.kernel = "unpacked_conv",
               .arguments = ToBytes(params),
               .inputs = {product.input(0), product.input(1)},
               .scratch_bytes = PackedFloats(params.conv, a[2]) * SizeOf(DType::kFloat32)};
}

// clamp(conv(x) + y) => conv(x, residual y), which saves a pass over memory.
template <size_t kSide>
Match FuseResidual(NodeRef<Binary> add, Rewriter& rewriter) {
  if (add->kind != Binary::Kind::kAdd || add.node().device != kCpu.name) return NoMatch("not an add on the CPU");
  const NodeRef<ConvNhwc> conv = FusibleProducer<ConvNhwc>(add.input(kSide));
  if (!conv) return NoMatch("the operand comes from another op, or has other users");
  if (conv.node().inputs().size() == 4 || !conv->conv.clamp.is_everything()) return NoMatch("its epilogue is taken");
  if (!HasConstantWeights(conv)) return NoMatch("the weights are not constants");
  if (add.input(0)->type() != add.input(1)->type()) return NoMatch("the add broadcasts");

  ConvNhwc fused = *conv;
  fused.conv.clamp = add->clamp;
  const Operands operands = {conv.input(), conv.weights(), conv.bias(), add.input(1 - kSide)};
  return rewriter.Replace(add, rewriter.Rebuild(conv, fused, operands));
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Conv2D>{.precision = Precision::kPreferQuantized,
                                                .has_integer_form = HasQuantizedConvForm,
                                                .lower = LowerConv});
KILN_REGISTER_CONVERTER(kCpu, EitherPrecision<ConvNhwc>(HasQuantizedConvForm, ConvertConv));
KILN_REGISTER_CONVERTER(kCpu, Converter<Dense>{.precision = Precision::kPreferQuantized,
                                               .has_integer_form = HasQuantizedConvForm,
                                               .convert = ConvertDense});
KILN_REGISTER_CONVERTER(kCpu, Converter<MatMul>{.convert = ConvertMatMul});

}  // namespace

std::vector<Pattern> ConvFusionPatterns() { return {FuseResidual<0>, FuseResidual<1>}; }

}  // namespace kiln::cpu

// Convolutions, dense layers and matrix products, which share their kernels and their packing of weights.
#include "kernels/common/packing.h"
#include "kernels/definitions/typed_matmul.h"
#include "kernels/definitions/unpacked_conv.h"
#include "targets/cpu/byte_panels.h"
#include "targets/cpu/conv_choice.h"
#include "targets/cpu/conv_constants.h"

namespace kiln::cpu {
namespace {

using kernels::ConvParams;
using kernels::Packing;

// With no epilogue yet. `weights` is [O, inputs, taps...].
ConvParams ToParams(const ConvNhwc& conv, const TensorType& weights, Packing packing) {
  const StridedView& input = conv.input;
  const Shape result = conv.ResultShape(weights.shape);
  const int64_t groups = packing == Packing::kDepthwise ? 1 : conv.layer.groups;
  return {.packing = packing,
          .requantization = ChooseRequantization(weights),
          .window = ToWindowParams(conv.layer.window, input.shape, result),
          .groups = Narrow(groups),
          .group_inputs = Narrow(input.shape[3] / groups),
          .group_outputs = Narrow(result[3] / groups),
          .input = ToMapStrides(input),
          .first_output = Narrow(conv.slot.first),
          .output_channels = Narrow(std::max(conv.slot.size, result[3]))};
}

StatusOr<Layer> UnpackedLayer(const Node& node, kernels::UnpackedConv kernel, Range clamp) {
  kernel.conv.epilogue.clamp = ToBounds(clamp);
  kernel.has_bias = node.inputs().size() > 2;
  KILN_RETURN_IF_ERROR(Validate({DType::kUInt8, {ConstantBytes(kernel.conv)}}));
  return LayerOf(kernel, InputsOf(node));
}

StatusOr<Layer> ConvertConv(NodeRef<ConvNhwc> conv) { return ConvLayer(conv, *conv); }

StatusOr<Layer> ConvertDense(NodeRef<DenseLayer> dense) {
  const Shape& input = dense.input()->shape();
  return ConvLayer(dense, AsConv(input[0], input[1], dense->layer.clamp, dense->epilogue));
}

StatusOr<Layer> ConvertMatMul(NodeRef<MatMul> product) {
  const Shape& a = product.input(0)->shape();
  const Shape& b = product.input(1)->shape();
  if (!IsRealValued(product)) {
    return LayerOf(kernels::TypedMatmul{Narrow(product.result()->shape()[0]), Narrow(a[1]), Narrow(a[2]), Narrow(b[2]),
                                        Narrow(BroadcastStrides(a)[0]), Narrow(BroadcastStrides(b)[0]),
                                        ElementOf(product.result()->type())},
                   InputsOf(product));
  }
  return UnpackedLayer(product,
                       {.conv = ToParams(AsConv(a[1], a[2]), {.shape = {b[2], b[1]}}, Packing::kPanels),
                        .output_stride = 1,
                        .input_stride = Narrow(b[2]),
                        .tap_stride = 0,
                        .repeats = Narrow(product.result()->shape()[0]),
                        .input_step = Narrow(BroadcastStrides(a)[0]),
                        .weights_step = Narrow(BroadcastStrides(b)[0])},
                       {});
}

StatusOr<Value*> LowerConv(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  return InNhwc(conv, ConvNhwc{*conv, StridedView::Whole(Permute(conv.input()->shape(), NchwToNhwc()))}, rewriter);
}

StatusOr<Value*> LowerDense(NodeRef<Dense> dense, Rewriter& rewriter) {
  return rewriter.Rebuild(dense, DenseLayer{*dense}, dense.node().inputs());
}

// Whether the input, weights and result are quantised in a way that the int8 kernels take, or are floats that may be.
bool HasIntegerForm(const Node& node) {
  const TensorType& weights = node.input(1)->type();
  if (!HasConstantWeights(node) || !MayBeBytes(node.input()->type()) || !MayBeBytes(node.result()->type()) ||
      weights.element_count() > kernels::kMaxQuantizedDepth * weights.shape[0]) {
    return false;
  }
  if (!weights.quantization) return true;
  const auto [least, most] = std::ranges::minmax(weights.quantization->zero_points);
  return AreByteFilters(weights) && least == most;
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Conv2D>{.precision = Precision::kPreferQuantized,
                                                .has_integer_form = HasIntegerForm,
                                                .lower = LowerConv});
KILN_REGISTER_CONVERTER(kCpu, Converter<Dense>{.precision = Precision::kPreferQuantized,
                                               .has_integer_form = HasIntegerForm,
                                               .lower = LowerDense});
KILN_REGISTER_CONVERTER(kCpu, EitherPrecision<ConvNhwc>(HasIntegerForm, ConvertConv));
KILN_REGISTER_CONVERTER(kCpu, EitherPrecision<DenseLayer>(HasIntegerForm, ConvertDense));
KILN_REGISTER_CONVERTER(kCpu, Converter<MatMul>{.convert = ConvertMatMul});

}  // namespace

StatusOr<Layer> ConvLayer(const Node& node, const ConvNhwc& conv) {
  if (!HasConstantWeights(node)) {
    const TensorType& weights = node.input(1)->type();
    const Shape strides = Strides(weights.shape);
    return UnpackedLayer(
        node, {ToParams(conv, weights, Packing::kPanels), Narrow(strides[0]), Narrow(strides[1]), 1, 1, 0, 0},
        conv.layer.clamp);
  }
  const Tensor& weights = *node.input(1)->constant();
  const Value* residual = conv.epilogue.adds_residual ? node.input(3) : nullptr;
  ConvParams params = ToParams(conv, weights.type(), ChoosePacking(conv, weights.type()));
  if (IsWinograd(params) && !SuitsWinograd(weights)) params.packing = Packing::kPanels;
  if (IsWinograd(params)) params.winograd_tiles = kernels::kWinogradTiles;
  KeepNarrow(weights, params);
  KILN_ASSIGN_OR_RETURN(
      Tensor constants,
      PackConstants({weights, *node.input(2)->constant(), conv.layer.clamp, conv.epilogue, node.input()->type(),
                     residual != nullptr ? residual->type() : TensorType{}, node.result()->type()},
                    params));
  const std::optional<kernels::Kernel> kernel = kernels::Kernel::ForConv(params);
  if (!kernel) return InternalError("no kernel has this packing and requantisation");
  Layer layer = LayerOf(*kernel, {node.input(), std::move(constants)});
  if (residual != nullptr) layer.inputs.emplace_back(residual);
  conv.slot.AddTo(layer, node);
  return layer;
}

}  // namespace kiln::cpu

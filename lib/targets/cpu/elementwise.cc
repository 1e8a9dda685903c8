// Converters for elementwise ops, and for conversions between types.
#include "kernels/definitions/binary.h"
#include "kernels/definitions/bitwise.h"
#include "kernels/definitions/cast.h"
#include "kernels/definitions/compare.h"
#include "kernels/definitions/dequantize.h"
#include "kernels/definitions/dequantize_along_axis.h"
#include "kernels/definitions/flip_sign.h"
#include "kernels/definitions/float64_binary.h"
#include "kernels/definitions/float64_unary.h"
#include "kernels/definitions/integer_binary.h"
#include "kernels/definitions/look_up.h"
#include "kernels/definitions/normalize.h"
#include "kernels/definitions/quantize.h"
#include "kernels/definitions/quantize_along_axis.h"
#include "kernels/definitions/quantized_binary.h"
#include "kernels/definitions/select.h"
#include "kernels/definitions/unary.h"
#include "targets/cpu/fusion.h"

namespace kiln::cpu {
namespace {

// Any function from bytes to bytes becomes a lookup table, which the reference evaluator fills.
StatusOr<Layer> TableLayer(const Node& node) {
  const Tensor every_byte = EveryByte(node.input()->type());
  KILN_ASSIGN_OR_RETURN(
      const std::vector<Tensor> table,
      node.op().Evaluate({&every_byte, 1}, std::array{node.result()->type().WithShape(every_byte.shape())}));
  return LayerOf(kernels::LookUp{CountOf(node)}, {node.input(), table[0]});
}

StatusOr<Layer> UnaryLayer(const Node& node, kernels::UnaryOp op, Range clamp = {}) {
  if (node.result()->type().quantization) return TableLayer(node);
  if (IsFloat64(node)) return LayerOf(kernels::Float64Unary{CountOf(node), op}, {node.input()});
  return LayerOf(kernels::Unary{CountOf(node), op, ToBounds(clamp)}, {node.input()});
}

StatusOr<Layer> ConvertClamp(NodeRef<Clamp> clamp) { return UnaryLayer(clamp, kernels::UnaryOp::kClamp, clamp->range); }

StatusOr<Layer> ConvertUnary(NodeRef<Unary> unary) {
  KILN_ASSIGN_OR_RETURN(const auto op, CodeOf<kernels::UnaryOp>(unary->kind));
  return UnaryLayer(unary, op);
}

StatusOr<Layer> ConvertBinary(NodeRef<Binary> binary) {
  KILN_ASSIGN_OR_RETURN(const auto op, CodeOf<kernels::BinaryOp>(binary->kind));
  const kernels::Loops loops = BroadcastLoops(binary, 0, 1);
  const TensorType &a = binary.input(0)->type(), &b = binary.input(1)->type(), &result = binary.result()->type();
  if (IsFloat64(binary)) return LayerOf(kernels::Float64Binary{loops, op}, InputsOf(binary));
  if (!IsRealValued(binary)) return LayerOf(kernels::IntegerBinary{loops, op, ElementOf(a)}, InputsOf(binary));
  const kernels::BinaryParams params{loops, op, ToBounds(binary->clamp)};
  if (!result.quantization) return LayerOf(kernels::Binary{params}, InputsOf(binary));
  return LayerOf(kernels::QuantizedBinary{params, {ToByteEncoding(a), ToByteEncoding(b)}, ToByteEncoding(result)},
                 InputsOf(binary));
}

StatusOr<Layer> ConvertBitwise(NodeRef<Bitwise> bitwise) {
  KILN_ASSIGN_OR_RETURN(const auto op, CodeOf<kernels::BitwiseOp>(bitwise->kind));
  return LayerOf(kernels::Bitwise{BroadcastLoops(bitwise, 0, 1), op, ElementOf(bitwise.input()->type())},
                 InputsOf(bitwise));
}

StatusOr<Layer> ConvertCompare(NodeRef<Compare> compare) {
  KILN_ASSIGN_OR_RETURN(const auto op, CodeOf<kernels::CompareOp>(compare->kind));
  return LayerOf(kernels::Compare{BroadcastLoops(compare, 0, 1), op, ElementOf(compare.input()->type())},
                 InputsOf(compare));
}

StatusOr<Layer> ConvertSelect(NodeRef<Select> select) {
  const int32_t size = Narrow(SizeOf(select.result()->type().dtype));
  return LayerOf(kernels::Select{BroadcastLoops(select, 0, 1), BroadcastLoops(select, 0, 2), size}, InputsOf(select));
}

StatusOr<Layer> ConvertNormalize(NodeRef<Normalize> normalize) {
  std::vector<float> table = normalize->mean;
  for (const float deviation : normalize->deviation) table.push_back(1 / deviation);
  return LayerOf(kernels::Normalize{ToAxes(normalize.input()->shape(), normalize->axis)},
                 {normalize.input(), Vector(table)});
}

// Between floats and `stored`, which has `quantization`.
template <class OfBytes, class AlongAxis>
Layer ScalingLayer(const Node& node, const TensorType& stored, const Quantization& quantization) {
  if (IsBytes(stored) && stored.dtype == DType::kUInt8)
    return LayerOf(OfBytes{CountOf(node), ToByteEncoding(stored)}, {node.input()});
  const kernels::Axes axes =
      quantization.per_axis() ? ToAxes(stored.shape, quantization.axis) : kernels::Axes{1, 1, CountOf(node)};
  return LayerOf(AlongAxis{axes, ElementOf(stored)},
                 {node.input(), Vector(quantization.scales), Vector(quantization.zero_points)});
}

StatusOr<Layer> ConvertConversion(NodeRef<Convert> convert) {
  const TensorType& from = convert.input()->type();
  const TensorType& to = convert.result()->type();
  if (AllAreBytes(convert)) {
    const bool flips = from.dtype != to.dtype && AsUnsigned(from) == AsUnsigned(to);
    return flips ? LayerOf(kernels::FlipSign{CountOf(convert)}, {convert.input()}) : TableLayer(convert);
  }
  if (from.quantization)
    return ScalingLayer<kernels::Dequantize, kernels::DequantizeAlongAxis>(convert, from, *from.quantization);
  if (to.quantization)
    return ScalingLayer<kernels::Quantize, kernels::QuantizeAlongAxis>(convert, to, *to.quantization);
  return LayerOf(kernels::Cast{CountOf(convert), ElementOf(from), ElementOf(to)}, {convert.input()});
}

template <class T>
Converter<T> Arithmetic(std::function<StatusOr<Layer>(NodeRef<T>)> convert) {
  Converter<T> converter = EitherPrecision<T>(AllMayBeBytes, std::move(convert));
  converter.extends_layer = ExtendsLayer;
  return converter;
}

KILN_REGISTER_CONVERTER(kCpu, Arithmetic<Clamp>(ConvertClamp));
KILN_REGISTER_CONVERTER(kCpu, Arithmetic<Unary>(ConvertUnary));
KILN_REGISTER_CONVERTER(kCpu, Arithmetic<Binary>(ConvertBinary));
KILN_REGISTER_CONVERTER(kCpu, Converter<Bitwise>{.convert = ConvertBitwise});
KILN_REGISTER_CONVERTER(kCpu, Converter<Compare>{.convert = ConvertCompare});
KILN_REGISTER_CONVERTER(kCpu, Converter<Select>{.convert = ConvertSelect});
KILN_REGISTER_CONVERTER(kCpu, Converter<Normalize>{.convert = ConvertNormalize});
KILN_REGISTER_CONVERTER(kCpu, Converter<Convert>{.convert = ConvertConversion});
KILN_REGISTER_CONVERTER(kCpu, Converter<Reinterpret>{.convert = ConvertToView});

}  // namespace
}  // namespace kiln::cpu

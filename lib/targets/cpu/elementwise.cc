#include <numeric>

#include "targets/cpu/fusion.h"

namespace kiln::cpu {
namespace {

// Any function from bytes to bytes is a table of what the reference gives.
StatusOr<Layer> TableLayer(const Node& node) {
  Tensor every_byte(node.input()->type().WithShape({256}));
  std::iota(every_byte.mutable_bytes().begin(), every_byte.mutable_bytes().end(), uint8_t{0});
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> table,
                        node.op().Evaluate({&every_byte, 1}, std::array{node.result()->type().WithShape({256})}));
  Layer layer = InPlaceLayer(node, "look_up", Narrow(node.input()->type().element_count()));
  layer.inputs.emplace_back(table[0]);
  return layer;
}

StatusOr<Layer> UnaryLayer(const Node& node, std::string_view function, Range clamp = {}) {
  if (node.result()->type().quantization) return TableLayer(node);
  return InPlaceLayer(node, IsFloat64(node) ? "float64_unary" : "unary",
                      kernels::UnaryParams{Narrow(node.input()->type().element_count()),
                                           CodeOf<kernels::UnaryOp>(kernels::kUnaryNames, function), ToBounds(clamp)});
}

kernels::Loops BroadcastLoops(const Node& node, size_t a, size_t b) {
  const Shape& shape = node.result()->shape();
  return MakeLoops(shape, {BroadcastStrides(node.input(a)->shape())}, {BroadcastStrides(node.input(b)->shape())},
                   {Strides(shape)});
}

template <class Code>
Layer TypedLayer(const Node& node, const std::string& kernel, Code op) {
  const kernels::TypedParams<Code> params{BroadcastLoops(node, 0, 1), op, ElementOf(node.input()->type())};
  return {.kernel = kernel, .arguments = ToBytes(params), .inputs = {node.input(0), node.input(1)}};
}

StatusOr<Layer> ConvertBinary(NodeRef<Binary> binary) {
  const auto op = CodeOf<kernels::BinaryOp>(kernels::kBinaryNames, Name(binary->kind));
  Layer layer =
      IsRealValued(binary)
          ? RealValuedLayer<2>(binary, "binary",
                               kernels::BinaryParams{BroadcastLoops(binary, 0, 1), op, ToBounds(binary->clamp)})
          : TypedLayer(binary, IsFloat64(binary) ? "float64_binary" : "integer_binary", op);
  layer.sharing = Sharing::kInPlace;
  return layer;
}

StatusOr<Layer> ConvertCompare(NodeRef<Compare> compare) {
  return TypedLayer(compare, "compare", CodeOf<kernels::CompareOp>(kernels::kCompareNames, Name(compare->kind)));
}

StatusOr<Layer> ConvertSelect(NodeRef<Select> select) {
  const int32_t size = Narrow(SizeOf(select.result()->type().dtype));
  return Layer{.kernel = "select",
               .arguments = ToBytes(kernels::MaskedCopyParams{BroadcastLoops(select, 0, 1), size, 1},
                                    kernels::MaskedCopyParams{BroadcastLoops(select, 0, 2), size, 0}),
               .inputs = {select.input(0), select.input(1), select.input(2)}};
}

StatusOr<Layer> ConvertNormalize(NodeRef<Normalize> normalize) {
  std::vector<float> table = normalize->mean;
  for (const float deviation : normalize->deviation) table.push_back(1 / deviation);
  Layer layer = InPlaceLayer(normalize, "normalize", ToAxisParams(normalize.input()->shape(), normalize->axis));
  layer.inputs.emplace_back(Vector(table));
  return layer;
}

// Between floats and `stored`, which has `quantization`.
Layer ScalingLayer(const Node& node, std::string kernel, const TensorType& stored, const Quantization& quantization) {
  const int32_t count = Narrow(stored.element_count());
  if (IsBytes(stored) && stored.dtype == DType::kUInt8) {
    const kernels::ByteEncoding encoding = ToByteEncoding(stored);
    return {.kernel = std::move(kernel),
            .arguments = ToBytes(kernels::Quantized<int32_t, 1>{count, {encoding}, encoding}),
            .inputs = {node.input()}};
  }
  const kernels::AxisParams axes =
      quantization.per_axis() ? ToAxisParams(stored.shape, quantization.axis) : kernels::AxisParams{1, 1, count};
  return {.kernel = kernel + "_along_axis",
          .arguments = ToBytes(kernels::ScaleParams{axes, ElementOf(stored)}),
          .inputs = {node.input(), Vector(quantization.scales), Vector(quantization.zero_points)}};
}

StatusOr<Layer> ConvertConversion(NodeRef<Convert> convert) {
  const TensorType& from = convert.input()->type();
  const TensorType& to = convert.result()->type();
  if (AllAreBytes(convert)) {
    const bool flips = from.dtype != to.dtype && AsUnsigned(from) == AsUnsigned(to);
    return flips ? InPlaceLayer(convert, "flip_sign", Narrow(from.element_count())) : TableLayer(convert);
  }
  if (from.quantization) return ScalingLayer(convert, "dequantize", from, *from.quantization);
  if (to.quantization) return ScalingLayer(convert, "quantize", to, *to.quantization);
  const kernels::CastParams params{Narrow(from.element_count()), ElementOf(from), ElementOf(to)};
  return Layer{.kernel = "cast", .arguments = ToBytes(params), .inputs = {convert.input()}};
}

template <class T>
Converter<T> Arithmetic(std::function<StatusOr<Layer>(NodeRef<T>)> convert) {
  Converter<T> converter = EitherPrecision<T>(AllMayBeBytes, std::move(convert));
  converter.extends_layer = ExtendsLayer;
  return converter;
}

KILN_REGISTER_CONVERTER(kCpu, Arithmetic<Clamp>([](NodeRef<Clamp> clamp) {
                          return UnaryLayer(clamp, "clamp", clamp->range);
                        }));
KILN_REGISTER_CONVERTER(kCpu,
                        Arithmetic<Unary>([](NodeRef<Unary> unary) { return UnaryLayer(unary, Name(unary->kind)); }));
KILN_REGISTER_CONVERTER(kCpu, Arithmetic<Binary>(ConvertBinary));
KILN_REGISTER_CONVERTER(kCpu, Converter<Compare>{.convert = ConvertCompare});
KILN_REGISTER_CONVERTER(kCpu, Converter<Select>{.convert = ConvertSelect});
KILN_REGISTER_CONVERTER(kCpu, Converter<Normalize>{.convert = ConvertNormalize});
KILN_REGISTER_CONVERTER(kCpu, Converter<Convert>{.convert = ConvertConversion});
KILN_REGISTER_CONVERTER(kCpu, Converter<Reinterpret>{.convert = ConvertToView});

}  // namespace
}  // namespace kiln::cpu

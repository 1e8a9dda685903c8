#include "targets/cpu/cpu.h"

namespace kiln::cpu {
namespace {

using kernels::BinaryOp;
using kernels::UnaryOp;

// The kernels' codes are stored in files, so they do not follow the order of the IR's enums.
BinaryOp CodeOf(Binary::Kind kind) {
  switch (kind) {
    case Binary::Kind::kAdd:
      return BinaryOp::kAdd;
    case Binary::Kind::kSub:
      return BinaryOp::kSub;
    case Binary::Kind::kMul:
      return BinaryOp::kMul;
    case Binary::Kind::kDiv:
      return BinaryOp::kDiv;
    case Binary::Kind::kMin:
      return BinaryOp::kMin;
    case Binary::Kind::kMax:
      break;
  }
  return BinaryOp::kMax;
}

UnaryOp CodeOf(Unary::Kind kind) {
  switch (kind) {
    case Unary::Kind::kAbs:
      return UnaryOp::kAbs;
    case Unary::Kind::kNeg:
      return UnaryOp::kNeg;
    case Unary::Kind::kExp:
      return UnaryOp::kExp;
    case Unary::Kind::kLog:
      return UnaryOp::kLog;
    case Unary::Kind::kSqrt:
      return UnaryOp::kSqrt;
    case Unary::Kind::kSigmoid:
      return UnaryOp::kSigmoid;
    case Unary::Kind::kTanh:
      break;
  }
  return UnaryOp::kTanh;
}

Layer UnaryLayer(const Node& node, UnaryOp op, Range clamp = {}) {
  const kernels::UnaryParams params{Narrow(node.input()->type().element_count()), op, ToBounds(clamp)};
  return {.kernel = "unary", .arguments = ToBytes(params), .inputs = {node.input()}, .sharing = Sharing::kInPlace};
}

StatusOr<Layer> ConvertBinary(NodeRef<Binary> binary) {
  const Shape& shape = binary.result()->shape();
  const kernels::Loops loops = MakeLoops(shape, {BroadcastStrides(binary.input(0)->shape())},
                                         {BroadcastStrides(binary.input(1)->shape())}, {Strides(shape)});
  return Layer{.kernel = "binary",
               .arguments = ToBytes(kernels::BinaryParams{loops, CodeOf(binary->kind), ToBounds(binary->clamp)}),
               .inputs = {binary.input(0), binary.input(1)},
               .sharing = Sharing::kInPlace};
}

StatusOr<Layer> ConvertNormalize(NodeRef<Normalize> normalize) {
  std::vector<float> table = normalize->mean;
  for (const float deviation : normalize->deviation) table.push_back(1 / deviation);
  return Layer{.kernel = "normalize",
               .arguments = ToBytes(ToAxisParams(normalize.input()->shape(), normalize->axis)),
               .inputs = {normalize.input(), Tensor::Of({std::ssize(table)}, table)},
               .sharing = Sharing::kInPlace};
}

bool IsUInt8ToFloat(NodeRef<Convert> convert) {
  const TensorType& from = convert.input()->type();
  return from.dtype == DType::kUInt8 && convert.result()->type().dtype == DType::kFloat32 &&
         !(from.quantization && from.quantization->per_axis());
}

StatusOr<Layer> ConvertToFloat(NodeRef<Convert> convert) {
  const TensorType& from = convert.input()->type();
  const Quantization quantization = from.quantization.value_or(Quantization::PerTensor(1, 0));
  const kernels::DequantizeParams params{Narrow(from.element_count()), quantization.scale(), quantization.zero_point()};
  return Layer{.kernel = "dequantize", .arguments = ToBytes(params), .inputs = {convert.input()}};
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Clamp>{.convert = [](NodeRef<Clamp> clamp) {
                          return UnaryLayer(clamp, UnaryOp::kClamp, clamp->range);
                        }});
KILN_REGISTER_CONVERTER(kCpu, Converter<Unary>{.convert = [](NodeRef<Unary> unary) {
                          return UnaryLayer(unary, CodeOf(unary->kind));
                        }});
KILN_REGISTER_CONVERTER(kCpu, Converter<Binary>{.limits = {{"the operands are float32", IsRealValued}},
                                                .convert = ConvertBinary});
KILN_REGISTER_CONVERTER(kCpu, Converter<Normalize>{.convert = ConvertNormalize});
KILN_REGISTER_CONVERTER(kCpu, Converter<Convert>{
                                  .limits = {{"it converts uint8 with at most one scale to float32", IsUInt8ToFloat}},
                                  .convert = ConvertToFloat});

}  // namespace
}  // namespace kiln::cpu

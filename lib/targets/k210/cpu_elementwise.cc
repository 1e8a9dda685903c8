// Elementwise ops on the K210's CPU.
#include <cmath>

#include "targets/k210/v4_layer.h"

namespace kiln::k210 {
namespace {

using v4::Opcode;

// ---- Conversion

bool IsQuantizeOrDequantize(NodeRef<Convert> convert) {
  const TensorType& from = convert.input()->type();
  const TensorType& to = convert.result()->type();
  const auto one_scale = [](const TensorType& type) {
    return type.dtype == DType::kUInt8 && !(type.quantization && type.quantization->per_axis());
  };
  return (from.dtype == DType::kFloat32 && one_scale(to) && to.quantization) ||
         (one_scale(from) && to.dtype == DType::kFloat32);
}

StatusOr<Layer> ConvertConversion(NodeRef<Convert> convert) {
  const bool quantizes = convert.input()->type().dtype == DType::kFloat32;
  const Encoding encoding = Encoding::Of(quantizes ? convert.result() : convert.input());
  return MakeLayer(quantizes ? Opcode::kQuantize : Opcode::kDequantize, convert,
                   v4::ConversionArgs{encoding.zero_point, static_cast<float>(1 / encoding.scale)});
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Convert>{.limits = {{"it converts between float32 and uint8 with one scale",
                                                             IsQuantizeOrDequantize}},
                                                 .convert = ConvertConversion});

// ---- Arithmetic

std::optional<v4::BinaryOp> CodeOf(Binary::Kind kind) {
  constexpr std::pair<Binary::Kind, v4::BinaryOp> kCodes[] = {
      {Binary::Kind::kAdd, v4::BinaryOp::kAdd}, {Binary::Kind::kSub, v4::BinaryOp::kSub},
      {Binary::Kind::kMul, v4::BinaryOp::kMul}, {Binary::Kind::kDiv, v4::BinaryOp::kDiv},
      {Binary::Kind::kMin, v4::BinaryOp::kMin}, {Binary::Kind::kMax, v4::BinaryOp::kMax}};
  const auto* found = std::ranges::find(kCodes, kind, &std::pair<Binary::Kind, v4::BinaryOp>::first);
  return found != std::end(kCodes) ? std::optional(found->second) : std::nullopt;
}

// Both operands are brought to a unit 2^14 times finer than the coarser of them, added, and scaled to the result's.
StatusOr<v4::QuantizedBinaryArgs> QuantizedSum(NodeRef<Binary> binary, const v4::BinaryForm& form) {
  const Encoding a = Encoding::Of(binary.input(0));
  const Encoding b = Encoding::Of(binary.input(1));
  const Encoding out = Encoding::Of(binary.result());
  const double unit = std::max(a.scale, b.scale) / (1 << 14);
  const double ratio = unit / out.scale;
  // A sum has up to 23 bits and a sign, and the scaled sum is cut to 32.
  if (ratio >= 1 << 8)
    return Unsupported("its calibrated output range is too narrow for its operands; calibrate on typical samples");
  const int shift = ratio < 0.5 ? 31 : 22;
  const auto round = [](double x) { return static_cast<int32_t>(std::lround(x)); };
  return v4::QuantizedBinaryArgs{form,
                                 {-a.zero_point, round(a.scale / unit), 0},
                                 {-b.zero_point, round(b.scale / unit), 0},
                                 {out.zero_point, round(std::ldexp(ratio, shift)), shift}};
}

StatusOr<Layer> ConvertBinary(NodeRef<Binary> binary) {
  const std::optional<v4::BinaryOp> code = CodeOf(binary->kind);
  if (!code) return InternalError("it has no opcode");
  const v4::BinaryForm form{*code, ToShape4(binary.input(0)->shape()), ToShape4(binary.input(1)->shape()),
                            ToShape4(binary.result()->shape())};
  Layer layer = MakeLayer(Opcode::kBinary, binary, v4::BinaryArgs{form, ToBounds(binary->clamp)});
  if (binary.result()->type().quantization) {
    KILN_ASSIGN_OR_RETURN(const v4::QuantizedBinaryArgs quantized, QuantizedSum(binary, form));
    layer = MakeLayer(Opcode::kQuantizedBinary, binary, quantized);
  }
  layer.inputs.emplace_back(binary.input(1));
  if (form.a == form.b) layer.sharing = Sharing::kInPlace;
  return layer;
}

// quantized_binary only saturates. That is the clamp too, unless a range fix-up has widened the result's range past it.
Match SplitOffClamp(NodeRef<Binary> binary, Rewriter& rewriter) {
  if (!binary.result()->type().quantization) return NoMatch("it runs in float");
  const Encoding out = Encoding::Of(binary.result());
  if (out.Level(binary->clamp.min) == 0 && out.Level(binary->clamp.max) == 255) return NoMatch("saturation clamps it");
  const StatusOr<Value*> unclamped = rewriter.Rebuild(binary, Binary{binary->kind}, binary.node().inputs());
  return rewriter.Replace(
      binary, rewriter.Rebuild(binary, Clamp{binary->clamp}, {rewriter.StoreAs(unclamped, binary.result()->type())}));
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Binary>{
                                  .limits = {{kRankLimit, HasKmodelTensors},
                                             {"it is add, sub, mul, div, min or max",
                                              [](NodeRef<Binary> binary) { return CodeOf(binary->kind).has_value(); }}},
                                  .precision = Precision::kEither,
                                  .has_integer_form =
                                      [](NodeRef<Binary> binary) {
                                        return binary->kind == Binary::Kind::kAdd || binary->kind == Binary::Kind::kSub;
                                      },
                                  .convert = ConvertBinary,
                              });

// ---- Functions of one value

// On uint8 a table, and on floats max(x, min) with a clamp.
StatusOr<Layer> ConvertClamp(NodeRef<Clamp> clamp) {
  Layer layer;
  if (clamp.result()->type().quantization) {
    const Encoding in = Encoding::Of(clamp.input());
    const Encoding out = Encoding::Of(clamp.result());
    std::vector<uint8_t> table(256);
    for (int32_t q = 0; q < 256; ++q)
      table[q] = out.Level(clamp->range.Clamp(static_cast<float>(in.scale * (q - in.zero_point))));
    layer = MakeLayer(Opcode::kTableLookup, clamp);
    layer.inputs.emplace_back(Tensor::Of({256}, table));
  } else {
    const v4::Shape4 flat = ToShape4({clamp.input()->type().element_count()});
    const v4::Bounds bounds = ToBounds(clamp->range);
    layer = MakeLayer(Opcode::kBinary, clamp, v4::BinaryArgs{{v4::BinaryOp::kMax, flat, ToShape4({}), flat}, bounds});
    layer.inputs.emplace_back(Tensor::Of<float>({}, {bounds.min}));
  }
  return layer;
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Clamp>{.precision = Precision::kEither, .convert = ConvertClamp});

std::optional<v4::UnaryOp> CodeOf(Unary::Kind kind) {
  switch (kind) {
    case Unary::Kind::kAbs:
      return v4::UnaryOp::kAbs;
    case Unary::Kind::kNeg:
      return v4::UnaryOp::kNeg;
    case Unary::Kind::kExp:
      return v4::UnaryOp::kExp;
    case Unary::Kind::kLog:
      return v4::UnaryOp::kLog;
    default:
      return std::nullopt;
  }
}

StatusOr<Layer> ConvertUnary(NodeRef<Unary> unary) {
  if (const std::optional<v4::UnaryOp> code = CodeOf(unary->kind)) return MakeLayer(Opcode::kUnary, unary, *code);
  return InternalError("it has no opcode");
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Unary>{
                                  .limits = {{"the function is abs, neg, exp or log",
                                              [](NodeRef<Unary> unary) { return CodeOf(unary->kind).has_value(); }}},
                                  .convert = ConvertUnary,
                              });

// ---- Normalisation that the KPU cannot take

StatusOr<Value*> LowerNormalize(NodeRef<Normalize> normalize, Rewriter& rewriter) {
  Shape shape(normalize.input()->shape().size(), 1);
  shape[normalize->axis] = std::ssize(normalize->mean);
  const StatusOr<Value*> centred =
      rewriter.Rebuild(normalize, Binary{Binary::Kind::kSub},
                       {normalize.input(), rewriter.Constant(Tensor::Of(shape, normalize->mean))});
  return rewriter.Rebuild(normalize, Binary{Binary::Kind::kDiv},
                          {centred, rewriter.Constant(Tensor::Of(shape, normalize->deviation))});
}

KILN_REGISTER_CONVERTER(kCpu,
                        Converter<Normalize>{.limits = {{kRankLimit, HasKmodelTensors}}, .lower = LowerNormalize});

}  // namespace

std::vector<Pattern> CpuLegalizationPatterns() { return {SplitOffClamp}; }

}  // namespace kiln::k210

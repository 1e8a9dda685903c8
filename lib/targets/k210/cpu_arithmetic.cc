// Arithmetic on two tensors on the K210's CPU.
#include <cmath>

#include "targets/k210/cpu.h"

namespace kiln::k210 {
namespace {

using enum Binary::Kind;

std::optional<v4::BinaryOp> CodeOf(Binary::Kind kind) {
  const auto* found = std::ranges::find(kBinaryKinds, kind);
  return found != std::end(kBinaryKinds) ? std::optional(static_cast<v4::BinaryOp>(found - kBinaryKinds))
                                         : std::nullopt;
}

MergedAxes AxesOf(const Node& binary) {
  return {binary.result()->shape(), [&](size_t axis) {
            return (binary.input(0)->shape()[axis] == 1 ? 1 : 0) + (binary.input(1)->shape()[axis] == 1 ? 2 : 0);
          }};
}

bool HasForm(NodeRef<Binary> binary) {
  const std::optional<float> exponent = ScalarOf(binary.input(1));
  return binary->kind == kPow ? exponent && std::abs(*exponent) <= 64 : binary->kind != kRemainder;
}

bool IsArithmeticInFormat(NodeRef<Binary> binary, const TargetSettings& settings) {
  const auto is_scalar = [](const Value* value) { return value->type().element_count() <= 1; };
  return binary->kind == kAdd || binary->kind == kSub || std::ranges::any_of(binary.node().inputs(), is_scalar) ||
         MayBeV4(binary, settings);
}

bool HasIntegerForm(NodeRef<Binary> binary) {
  const auto per_axis = [](const TensorType& type) { return type.quantization && type.quantization->per_axis(); };
  return CodeOf(binary->kind) && binary->kind != kDiv && std::ranges::none_of(binary.node().input_types(), per_axis);
}

StatusOr<Layer> ConvertBinary(NodeRef<Binary> binary) {
  const std::optional<v4::BinaryOp> code = CodeOf(binary->kind);
  if (!code) return ConvertFunction(binary);
  const MergedAxes axes = AxesOf(binary);
  const Value* a = binary.input(0);
  const Value* b = binary.input(1);
  const v4::BinaryForm form{*code, axes.Sizes(a->shape()), axes.Sizes(b->shape()),
                            axes.Sizes(binary.result()->shape())};
  Layer layer = binary.result()->type().quantization
                    ? MakeLayer(binary, QuantizedBinaryWork{form, Encoding::Of(a), Encoding::Of(b),
                                                            Encoding::Of(binary.result())})
                    : MakeLayer(binary, v4::BinaryArgs{form, ToBounds(binary->clamp)});
  layer.inputs.emplace_back(b);
  if (form.a == form.b) layer.sharing = Sharing::kInPlace;
  return layer;
}

KILN_REGISTER_CONVERTER(
    kCpu, Converter<Binary>{
              .limits = {{kRealValued, IsRealValued},
                         {kFourAxes, [](NodeRef<Binary> binary) { return AxesOf(binary).fits(); }},
                         {"it is not a remainder, and an exponent is one constant of at most 64", HasForm},
                         {"it adds or subtracts, an operand is one value, or the file may be kmodel v4",
                          IsArithmeticInFormat}},
              .precision = Precision::kEither,
              .has_integer_form = HasIntegerForm,
              .convert = ConvertBinary,
          });

// The quantised kernel has no clamp, only saturation. The two are the same unless a range fix-up has widened the
// result's range, and then the clamp becomes a node of its own.
Match SplitOffClamp(NodeRef<Binary> binary, Rewriter& rewriter) {
  if (!binary.result()->type().quantization) return NoMatch("it runs in float");
  const Encoding out = Encoding::Of(binary.result());
  if (out.Level(binary->clamp.min) == 0 && out.Level(binary->clamp.max) == 255) return NoMatch("saturation clamps it");
  CpuBuilder cpu(binary, rewriter);
  const auto unclamped = cpu.Apply(binary->kind, binary.input(0), binary.input(1));
  return cpu.Replace(cpu.Add(Clamp{binary->clamp}, {rewriter.StoreAs(unclamped, binary.result()->type())}));
}

// prelu(x, a) => max(x, a x) if no slope is above 1, and otherwise max(x, 0) + a min(x, 0).
Match DecomposePRelu(NodeRef<Binary> prelu, Rewriter& rewriter) {
  if (prelu->kind != kPRelu || ScalarOf(prelu.input(1))) return NoMatch("it is not a PReLU of several slopes");
  Value* x = prelu.input(0);
  Value* a = prelu.input(1);
  CpuBuilder cpu(prelu, rewriter);
  if (a->constant() != nullptr &&
      std::ranges::all_of(a->constant()->values<float>(), [](float slope) { return slope <= 1; })) {
    return cpu.Replace(cpu.Add(Binary{kMax, prelu->clamp}, {x, cpu.Apply(kMul, x, a)}));
  }
  return cpu.Replace(cpu.Add(Binary{kAdd, prelu->clamp}, {cpu.Add(Clamp{Range::Relu()}, {x}),
                                                          cpu.Apply(kMul, cpu.Add(Clamp{{.max = 0}}, {x}), a)}));
}

// The firmware has no clamp opcode, so this is max(x, x) with a fused one.
StatusOr<Layer> ConvertClamp(NodeRef<Clamp> clamp) {
  const v4::Shape4 flat = ToShape4({clamp.input()->type().element_count()});
  const v4::Bounds bounds = ToBounds(clamp->range);
  Layer layer = MakeLayer(clamp, v4::BinaryArgs{{v4::BinaryOp::kMax, flat, flat, flat}, bounds});
  layer.inputs.emplace_back(clamp.input());
  layer.sharing = Sharing::kInPlace;
  return layer;
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Clamp>{.limits = {{kRealValued, IsRealValued}},
                                               .precision = Precision::kEither,
                                               .convert = ConvertClamp});

// Where all channels are alike the constants are scalars, so that the chain can become a lookup table.
StatusOr<Value*> LowerNormalize(NodeRef<Normalize> normalize, Rewriter& rewriter) {
  const auto constant = [&](const std::vector<float>& values) {
    Shape shape(normalize.input()->shape().size(), 1);
    if (std::ranges::count(values, values[0]) < std::ssize(values)) shape[normalize->axis] = std::ssize(values);
    return rewriter.Constant(Tensor::Of(shape, values));
  };
  CpuBuilder cpu(normalize, rewriter);
  return cpu.Apply(kDiv, cpu.Apply(kSub, normalize.input(), constant(normalize->mean)), constant(normalize->deviation));
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Normalize>{.lower = LowerNormalize});

}  // namespace

std::vector<Pattern> ArithmeticPatterns() { return {SplitOffClamp, DecomposePRelu}; }

}  // namespace kiln::k210

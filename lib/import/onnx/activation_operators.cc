// Activations that need several ops of the IR, or have attributes.
#include <cmath>

#include "import/lengths/lengths.h"
#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

Built Relu(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* x, node.input());
  return IsFloat(x) ? builder.Add(Clamp{Range::Relu()}, {x}) : builder.Arithmetic(kMax, x, builder.ScalarLike(0, x));
}

// With reversed bounds, the maximum wins.
Built Clip(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* x, node.input());
  KILN_ASSIGN_OR_RETURN(Value* low, node.ScalarMovedToInput("min", 11, 1));
  KILN_ASSIGN_OR_RETURN(Value* high, node.ScalarMovedToInput("max", 11, 2));
  const auto fixed = [](const Value* bound) { return bound == nullptr || bound->constant() != nullptr; };
  if (RealType(x) == DType::kFloat32 && fixed(low) && fixed(high)) {
    const float min = low != nullptr ? RealValues(*low->constant())[0] : -INFINITY;
    const float max = high != nullptr ? RealValues(*high->constant())[0] : INFINITY;
    return builder.Add(Clamp{{std::min(min, max), max}}, {x});
  }
  Built raised = low != nullptr ? builder.Arithmetic(kMax, x, low) : x;
  return high != nullptr ? builder.Arithmetic(kMin, raised, high) : raised;
}

Built LeakyRelu(OnnxNode& node, ModelBuilder& builder) {
  return WithNumber(builder, kPRelu, node.input(), node.Float("alpha", 0.01F));
}

Built PRelu(OnnxNode& node, ModelBuilder& builder) { return builder.Arithmetic(kPRelu, node.input(0), node.input(1)); }

Built ThresholdedRelu(OnnxNode& node, ModelBuilder& builder) {
  const Expr x(builder, node.input()), alpha(builder, builder.Scalar(node.Float("alpha", 1)));
  return Where(alpha < x, x, 0);
}

Built EluOperator(OnnxNode& node, ModelBuilder& builder) { return Elu(builder, node.input(), node.Float("alpha", 1)); }

Built Selu(OnnxNode& node, ModelBuilder& builder) {
  const Built elu = Elu(builder, node.input(), node.Float("alpha", 1.67326319F));
  return WithNumber(builder, kMul, elu, node.Float("gamma", 1.05070102F));
}

// max(0, x) + min(0, alpha * (exp(x / alpha) - 1))
Built Celu(OnnxNode& node, ModelBuilder& builder) {
  const float alpha = node.Float("alpha", 1);
  const Built decay = builder.Apply(Unary::Kind::kExp, WithNumber(builder, kDiv, node.input(), alpha));
  const Built below =
      builder.Add(Clamp{{.max = 0}}, {WithNumber(builder, kMul, WithNumber(builder, kSub, decay, 1), alpha)});
  return builder.Arithmetic(kAdd, Relu(node, builder), below);
}

Built HardSigmoid(OnnxNode& node, ModelBuilder& builder) {
  const Built scaled = WithNumber(builder, kMul, node.input(), node.Float("alpha", 0.2F));
  return builder.Add(Clamp{{0, 1}}, {WithNumber(builder, kAdd, scaled, node.Float("beta", 0.5F))});
}

Built HardSwish(OnnxNode& node, ModelBuilder& builder) { return builder.Apply(Unary::Kind::kHardSwish, node.input()); }

Built Swish(OnnxNode& node, ModelBuilder& builder) {
  const float alpha = node.Float("alpha", 1);
  if (alpha == 1) return builder.Apply(Unary::Kind::kSilu, node.input());
  return builder.Arithmetic(kMul, node.input(),
                            builder.Apply(Unary::Kind::kSigmoid, WithNumber(builder, kMul, node.input(), alpha)));
}

Built Gelu(OnnxNode& node, ModelBuilder& builder) {
  const std::string approximate = node.String("approximate", "none");
  if (approximate != "none" && approximate != "tanh") return Invalid("approximate %s is unknown", Quoted(approximate));
  return builder.Apply(approximate == "tanh" ? Unary::Kind::kGeluTanh : Unary::Kind::kGelu, node.input());
}

Built Mish(OnnxNode& node, ModelBuilder& builder) {
  const Built gate = builder.Apply(Unary::Kind::kTanh, builder.Apply(Unary::Kind::kSoftplus, node.input()));
  return builder.Arithmetic(kMul, node.input(), gate);
}

Built Softsign(OnnxNode& node, ModelBuilder& builder) {
  return builder.Arithmetic(kDiv, node.input(),
                            WithNumber(builder, kAdd, builder.Apply(Unary::Kind::kAbs, node.input()), 1));
}

Built Shrink(OnnxNode& node, ModelBuilder& builder) {
  const float bias = node.Float("bias", 0), threshold = node.Float("lambd", 0.5F);
  const Expr x(builder, node.input()), high(builder, builder.Scalar(threshold)),
      low(builder, builder.Scalar(-threshold));
  const Expr upper = Where(high < x, x - bias, 0);
  return Where(x < low, x + bias, upper);
}

Built SoftmaxAlong(ModelBuilder& builder, const Built& x, int64_t axis) { return builder.Add(Softmax{axis}, {x}); }

Built HardmaxAlong(ModelBuilder& builder, const Built& x, int64_t axis) {
  KILN_ASSIGN_OR_RETURN(Value* first, builder.Add(TopIndices{axis}, {x}));
  const Built all = Iota(builder, AlongAxis(first->type().rank(), axis, (*x)->shape()[axis]));
  const Expr positions(builder, WithLength(builder, all, axis, LengthOf(builder, x, axis)));
  return Equal(positions, {builder, first}).As(RealType(*x));
}

template <Built (*kAlong)(ModelBuilder&, const Built&, int64_t)>
Built OverAxis(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  const bool flattens = node.opset() < 13;  // Until then these ran over all the axes from `axis` on.
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(input, flattens ? 1 : -1));
  const AxisSplit split = SplitAtAxis(input->shape(), axis);
  if (!flattens || split.inner == 1) return kAlong(builder, input, axis);
  const Built rows = builder.ReshapeTo(input, {split.outer, split.size * split.inner});
  return builder.ReshapeTo(kAlong(builder, rows, 1), input->shape());
}

}  // namespace

OperatorTable ActivationOperators() {
  return {
      {"Celu", Celu},
      {"Clip", Clip},
      {"Elu", EluOperator},
      {"Gelu", Gelu},
      {"HardSigmoid", HardSigmoid},
      {"HardSwish", HardSwish},
      {"Hardmax", OverAxis<HardmaxAlong>},
      {"LeakyRelu", LeakyRelu},
      {"LogSoftmax", OverAxis<LogSoftmax>},
      {"Mish", Mish},
      {"PRelu", PRelu, "Floats only."},
      {"Relu", Relu},
      {"Selu", Selu},
      {"Shrink", Shrink, "Floats only."},
      {"Softmax", OverAxis<SoftmaxAlong>},
      {"Softsign", Softsign},
      {"Swish", Swish},
      {"ThresholdedRelu", ThresholdedRelu},
  };
}

}  // namespace kiln::onnx_import

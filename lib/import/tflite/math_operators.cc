// Operators that work on each element alone.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/expression.h"
#include "import/tflite/operators.h"

namespace kiln::tflite_import {
namespace {

using enum Binary::Kind;
using enum Compare::Kind;
using enum Unary::Kind;

bool IsFloat(const Value* value) { return IsFloat(value->type().Real().dtype); }

template <Binary::Kind kKind>
Built Arithmetic(TfliteNode& node, ModelBuilder& builder) {
  return builder.Arithmetic(kKind, node.input(0), node.input(1));
}

template <Binary::Kind kKind, class Options>
Built Activated(TfliteNode& node, ModelBuilder& builder) {
  return Activate(builder, Arithmetic<kKind>(node, builder), node.options<Options>().activation());
}

Built AddAll(TfliteNode& node, ModelBuilder& builder) {
  Built sum = node.input();
  for (size_t i = 1; i < node.inputs.size(); ++i) sum = builder.Arithmetic(kAdd, sum, node.input(i));
  return sum;
}

Built Square(TfliteNode& node, ModelBuilder& builder) { return builder.Arithmetic(kMul, node.input(), node.input()); }

Built SquaredDifference(TfliteNode& node, ModelBuilder& builder) {
  const Built difference = Arithmetic<kSub>(node, builder);
  return builder.Arithmetic(kMul, difference, difference);
}

Built FloorModOperator(TfliteNode& node, ModelBuilder& builder) {
  return FloorMod(builder, node.input(0), node.input(1));
}

Built FloorDiv(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* dividend, node.input());
  if (IsFloat(dividend)) {  // TFLite divides in float64, where 1 / 0.1F is still below 10.
    const auto wide = [&](size_t i) { return builder.Cast(node.input(i), DType::kFloat64); };
    return builder.Cast(builder.Apply(kFloor, builder.Arithmetic(kDiv, wide(0), wide(1))),
                        dividend->type().Real().dtype);
  }
  return builder.Arithmetic(kDiv, builder.Arithmetic(kSub, dividend, FloorModOperator(node, builder)), node.input(1));
}

// The angle in the first quadrant, mirrored into the right one.
Built Atan2(TfliteNode& node, ModelBuilder& builder) {
  const Built y = node.input(0), x = node.input(1), zero = builder.Scalar(0);
  const auto where = [&](const Built& side, Compare::Kind kind, const Built& then, const Built& otherwise) {
    return builder.Broadcasting(Select{}, {builder.Broadcasting(Compare{kind}, {side, zero}), then, otherwise});
  };
  Built angle = where(y, kEqual, zero, builder.Apply(kAtan, builder.Apply(kAbs, Arithmetic<kDiv>(node, builder))));
  angle = where(x, kLess, builder.Arithmetic(kSub, builder.Scalar(std::numbers::pi_v<float>), angle), angle);
  return where(y, kLess, builder.Apply(kNeg, angle), angle);
}

template <Unary::Kind kKind>
Built Function(TfliteNode& node, ModelBuilder& builder) {
  return builder.Apply(kKind, node.input());
}

// kAbs, kNeg or kSign, which TFLite has for integers too.
template <Unary::Kind kKind>
Built SignFunction(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* x, node.input());
  if (IsFloat(x)) return builder.Apply(kKind, x);
  if (kKind == kSign) return Limit(builder, x, {-1, 1});
  Built negated = builder.Arithmetic(kSub, builder.ScalarLike(0, x), x);
  return kKind == kNeg ? negated : builder.Arithmetic(kMax, x, negated);
}

Built ReciprocalRoot(TfliteNode& node, ModelBuilder& builder) {
  return builder.Arithmetic(kDiv, builder.Scalar(1), builder.Apply(kSqrt, node.input()));
}

template <schema::Activation kActivation>
Built LoneActivation(TfliteNode& node, ModelBuilder& builder) {
  return Activate(builder, node.input(), kActivation);
}

Built Relu0To1(TfliteNode& node, ModelBuilder& builder) { return Limit(builder, node.input(), {0, 1}); }
Built EluOperator(TfliteNode& node, ModelBuilder& builder) { return Elu(builder, node.input(), 1); }

Built LeakyRelu(TfliteNode& node, ModelBuilder& builder) {
  return builder.Arithmetic(kPRelu, node.input(), builder.Scalar(node.options<schema::LeakyReluOptions>().alpha()));
}

Built Gelu(TfliteNode& node, ModelBuilder& builder) {
  return builder.Apply(node.options<schema::GeluOptions>().approximate() ? kGeluTanh : kGelu, node.input());
}

template <Compare::Kind kKind, bool kSwapped = false>
Built Comparison(TfliteNode& node, ModelBuilder& builder) {
  return builder.Broadcasting(Compare{kKind}, {node.input(kSwapped ? 1 : 0), node.input(kSwapped ? 0 : 1)});
}

Built LogicalNot(TfliteNode& node, ModelBuilder& builder) {
  return builder.Broadcasting(Compare{kEqual}, {node.input(), builder.ScalarLike(0, node.input())});
}

Built BroadcastingSelect(TfliteNode& node, ModelBuilder& builder) {
  return builder.Broadcasting(Select{}, {node.input(0), node.input(1), node.input(2)});
}

// Here a vector of conditions runs along the first axis.
Built RowSelect(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* condition, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* then, node.input(1));
  Shape shape = condition->shape();
  shape.resize(std::max(shape.size(), then->shape().size()), 1);
  return builder.Broadcasting(Select{}, {builder.ReshapeTo(condition, shape), then, node.input(2)});
}

// For operators whose whole meaning is the encoding of their input or output.
Built Reencode(TfliteNode& node, ModelBuilder&) { return node.input(); }

Built BitwiseXor(TfliteNode& node, ModelBuilder& builder) {
  return builder.Broadcasting(Bitwise{Bitwise::Kind::kXor}, {node.input(0), node.input(1)});
}

// TFLite clamps the amount to the width.
Built RightShift(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* amount, node.input(1));
  const Expr limited = Min(Max(Expr(builder, node.input(1)), 0), 8 * SizeOf(amount->type().dtype) - 1);
  return builder.Broadcasting(Bitwise{Bitwise::Kind::kShiftRight}, {node.input(0), limited});
}

// It converts the stored integers, whatever their scale.
Built CastOperator(TfliteNode& node, ModelBuilder& builder) {
  return builder.Cast(builder.Reinterpreted(node.input(), std::nullopt), node.outputs[0].dtype);
}

// Rounds to 2^bits even steps over the range, which is shifted so that 0 is one of them.
Built FakeQuant(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::FakeQuantOptions>();
  if (options.bits() < 2 || options.bits() > 16 || !(options.min() < options.max())) {
    return Invalid("cannot divide [%g, %g] into steps of %d bits", options.min(), options.max(), options.bits());
  }
  const auto steps = static_cast<float>((1 << options.bits()) - (options.narrow_range() ? 2 : 1));
  const float scale = (options.max() - options.min()) / steps;
  const float zero = std::round(std::clamp(-options.min() / scale, 0.0F, steps));
  const Built position = builder.Arithmetic(kMul, node.input(), builder.Scalar(1 / scale));
  const Built rounded = builder.Apply(kFloor, builder.Arithmetic(kAdd, position, builder.Scalar(0.5)));
  return builder.Arithmetic(kMul, Limit(builder, rounded, {-zero, steps - zero}), builder.Scalar(scale));
}

}  // namespace

OperatorRows MathOperators() {
  using enum schema::BuiltinOperator;
  return {
      {ABS, SignFunction<kAbs>},
      {ADD, Activated<kAdd, schema::AddOptions>},
      {ADD_N, AddAll},
      {ATAN2, Atan2, "Negative zero counts as zero."},
      {BITWISE_XOR, BitwiseXor},
      {CAST, CastOperator, "Only between float32, float64, bool and integers."},
      {CEIL, Function<kCeil>},
      {COS, Function<kCos>},
      {DENSIFY, Reencode},
      {DEQUANTIZE, Reencode, "A float16 input must be a constant."},
      {DIV, Activated<kDiv, schema::DivOptions>},
      {ELU, EluOperator},
      {EQUAL, Comparison<kEqual>},
      {EXP, Function<kExp>},
      {FAKE_QUANT, FakeQuant},
      {FLOOR, Function<kFloor>},
      {FLOOR_DIV, FloorDiv},
      {FLOOR_MOD, FloorModOperator},
      {GELU, Gelu},
      {GREATER, Comparison<kLess, true>},
      {GREATER_EQUAL, Comparison<kLessOrEqual, true>},
      {HARD_SWISH, Function<kHardSwish>},
      {LEAKY_RELU, LeakyRelu},
      {LESS, Comparison<kLess>},
      {LESS_EQUAL, Comparison<kLessOrEqual>},
      {LOG, Function<kLog>},
      {LOGICAL_AND, Arithmetic<kMin>},
      {LOGICAL_NOT, LogicalNot},
      {LOGICAL_OR, Arithmetic<kMax>},
      {LOGISTIC, Function<kSigmoid>},
      {MAXIMUM, Arithmetic<kMax>},
      {MINIMUM, Arithmetic<kMin>},
      {MUL, Activated<kMul, schema::MulOptions>},
      {NEG, SignFunction<kNeg>},
      {NOT_EQUAL, Comparison<kNotEqual>},
      {POW, Arithmetic<kPow>, "Not for integers."},
      {PRELU, Arithmetic<kPRelu>},
      {QUANTIZE, Reencode},
      {RELU, LoneActivation<schema::Activation::RELU>},
      {RELU6, LoneActivation<schema::Activation::RELU6>},
      {RELU_0_TO_1, Relu0To1},
      {RELU_N1_TO_1, LoneActivation<schema::Activation::RELU_N1_TO_1>},
      {RIGHT_SHIFT, RightShift},
      {ROUND, Function<kRound>},
      {RSQRT, ReciprocalRoot},
      {SELECT, RowSelect},
      {SELECT_V2, BroadcastingSelect},
      {SIGN, SignFunction<kSign>},
      {SIN, Function<kSin>},
      {SQRT, Function<kSqrt>},
      {SQUARE, Square},
      {SQUARED_DIFFERENCE, SquaredDifference},
      {SUB, Activated<kSub, schema::SubOptions>},
      {TANH, Function<kTanh>},
  };
}

}  // namespace kiln::tflite_import

// Elementwise arithmetic, comparison, logic and casts.
#include <cmath>

#include "import/onnx/element_types.h"
#include "import/onnx/values.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

template <Unary::Kind kKind>
Built UnaryOperator(OnnxNode& node, ModelBuilder& builder) {
  return builder.Apply(kKind, node.input());
}

template <Binary::Kind kKind>
Built Arithmetic(OnnxNode& node, ModelBuilder& builder) {
  return builder.Arithmetic(kKind, node.input(0), node.input(1));
}

template <Binary::Kind kKind>
Built Variadic(OnnxNode& node, ModelBuilder& builder) {
  Built result = node.input();
  for (size_t i = 1; i < node.input_count(); ++i) result = builder.Arithmetic(kKind, result, node.input(i));
  return result;
}

template <Compare::Kind kKind, bool kSwapped = false>
Built Comparison(OnnxNode& node, ModelBuilder& builder) {
  return builder.Broadcasting(Compare{kKind}, {node.input(kSwapped ? 1 : 0), node.input(kSwapped ? 0 : 1)});
}

template <Bitwise::Kind kKind>
Built BitwiseOperator(OnnxNode& node, ModelBuilder& builder) {
  return builder.Broadcasting(Bitwise{kKind}, {node.input(0), node.input(1)});
}

Built BitwiseNot(OnnxNode& node, ModelBuilder& builder) {
  return builder.Broadcasting(Bitwise{Bitwise::Kind::kXor}, {node.input(), builder.ScalarLike(-1, node.input())});
}

Built BitShift(OnnxNode& node, ModelBuilder& builder) {
  const std::string direction = node.String("direction", "");
  if (direction == "LEFT") return BitwiseOperator<Bitwise::Kind::kShiftLeft>(node, builder);
  if (direction == "RIGHT") return BitwiseOperator<Bitwise::Kind::kShiftRight>(node, builder);
  return Invalid("its direction must be LEFT or RIGHT");
}

Built Mean(OnnxNode& node, ModelBuilder& builder) {
  return WithNumber(builder, kDiv, Variadic<kAdd>(node, builder), static_cast<double>(node.input_count()));
}

Built AbsOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* x, node.input());
  return Abs(builder, x);
}

Built Neg(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* x, node.input());
  return IsFloat(x) ? builder.Apply(Unary::Kind::kNeg, x) : builder.Arithmetic(kSub, builder.ScalarLike(0, x), x);
}

Built Sign(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* x, node.input());
  if (IsFloat(x)) return builder.Apply(Unary::Kind::kSign, x);
  return builder.Cast(builder.Apply(Unary::Kind::kSign, builder.Cast(x, DType::kFloat32)), RealType(x));
}

Built Reciprocal(OnnxNode& node, ModelBuilder& builder) {
  return builder.Arithmetic(kDiv, builder.Scalar(1), node.input());
}

Built Mod(OnnxNode& node, ModelBuilder& builder) {
  return node.Flag("fmod") ? Arithmetic<kRemainder>(node, builder) : FloorMod(builder, node.input(0), node.input(1));
}

Built Pow(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* base, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* exponent, node.input(1));
  const DType working =
      RealType(base) == DType::kFloat32 && RealType(exponent) != DType::kFloat64 ? DType::kFloat32 : DType::kFloat64;
  const Expr power = Expr(builder, exponent).As(working);
  Built rounded = Pow(Expr(builder, base).As(working), power).As(RealType(base));
  if (IsFloat(base)) return rounded;

  // Float64 holds only 53 bits, so an integer to a whole power uses exponentiation by squaring. If the exponent is
  // negative or has more than kExponentBits, any result that fits is 0, 1 or -1, which float64 gets right.
  constexpr int kExponentBits = 6;
  const Expr wide = Expr(builder, exponent).As(DType::kInt64);
  Expr exact(builder, builder.ScalarLike(1, base)), square(builder, base), rest = wide;
  for (int bit = 0; bit < kExponentBits; ++bit) {
    const Expr odd = (rest % 2).As(DType::kBool);
    exact = Where(odd, exact * square, exact);
    square = square * square;
    rest = rest / 2;
  }
  const Expr is_small = Min(-1 < wide, Equal(rest, 0));
  return Where(Min(is_small, Equal(wide.As(working), power)), exact, {builder, rounded});
}

Built Not(OnnxNode& node, ModelBuilder& builder) { return Equal(Expr(builder, node.input()), 0); }

Built IsNan(OnnxNode& node, ModelBuilder& builder) {
  return builder.Add(Compare{Compare::Kind::kNotEqual}, {node.input(), node.input()});
}

Built IsInf(OnnxNode& node, ModelBuilder& builder) {
  // Nothing equals NaN.
  const auto is = [&](const std::string& flag, float infinity) {
    return Equal(Expr(builder, node.input()), {builder, builder.Scalar(node.Flag(flag, true) ? infinity : NAN)});
  };
  const Expr negative = is("detect_negative", -INFINITY);
  return Max(negative, is("detect_positive", INFINITY));
}

Built WhereOperator(OnnxNode& node, ModelBuilder& builder) {
  return builder.Broadcasting(Select{}, {node.input(0), node.input(1), node.input(2)});
}

void IgnoreFloat8Attributes(OnnxNode& node) {
  node.Ignore("saturate");
  node.Ignore("round_mode");
}

Built Cast(OnnxNode& node, ModelBuilder& builder) {
  IgnoreFloat8Attributes(node);
  const int64_t type = node.Int("to", 0);
  if (type == kBfloat16) return Unsupported("rounding to BFLOAT16 is not supported");
  KILN_ASSIGN_OR_RETURN(const DType dtype, ReadDType(type));
  return builder.Cast(node.input(), dtype);
}

Built CastLike(OnnxNode& node, ModelBuilder& builder) {
  IgnoreFloat8Attributes(node);
  KILN_ASSIGN_OR_RETURN(const Value* like, node.input(1));
  return builder.Cast(node.input(), RealType(like));
}

}  // namespace

OperatorTable MathOperators() {
  return {
      {"Abs", AbsOperator},
      {"Acos", UnaryOperator<Unary::Kind::kAcos>},
      {"Acosh", UnaryOperator<Unary::Kind::kAcosh>},
      {"Add", Arithmetic<kAdd>},
      {"And", Arithmetic<kMin>},
      {"Asin", UnaryOperator<Unary::Kind::kAsin>},
      {"Asinh", UnaryOperator<Unary::Kind::kAsinh>},
      {"Atan", UnaryOperator<Unary::Kind::kAtan>},
      {"Atanh", UnaryOperator<Unary::Kind::kAtanh>},
      {"BitShift", BitShift},
      {"BitwiseAnd", BitwiseOperator<Bitwise::Kind::kAnd>},
      {"BitwiseNot", BitwiseNot},
      {"BitwiseOr", BitwiseOperator<Bitwise::Kind::kOr>},
      {"BitwiseXor", BitwiseOperator<Bitwise::Kind::kXor>},
      {"Cast", Cast, "Float16 is held as float32. No cast to bfloat16."},
      {"CastLike", CastLike, "Float16 and bfloat16 are held as float32."},
      {"Ceil", UnaryOperator<Unary::Kind::kCeil>},
      {"Cos", UnaryOperator<Unary::Kind::kCos>},
      {"Cosh", UnaryOperator<Unary::Kind::kCosh>},
      {"Div", Arithmetic<kDiv>},
      {"Equal", Comparison<Compare::Kind::kEqual>},
      {"Erf", UnaryOperator<Unary::Kind::kErf>},
      {"Exp", UnaryOperator<Unary::Kind::kExp>},
      {"Expm1", UnaryOperator<Unary::Kind::kExpm1>},
      {"Floor", UnaryOperator<Unary::Kind::kFloor>},
      {"Greater", Comparison<Compare::Kind::kLess, true>},
      {"GreaterOrEqual", Comparison<Compare::Kind::kLessOrEqual, true>},
      {"IsInf", IsInf},
      {"IsNaN", IsNan},
      {"Less", Comparison<Compare::Kind::kLess>},
      {"LessOrEqual", Comparison<Compare::Kind::kLessOrEqual>},
      {"Log", UnaryOperator<Unary::Kind::kLog>},
      {"Log1p", UnaryOperator<Unary::Kind::kLog1p>},
      {"Max", Variadic<kMax>},
      {"Mean", Mean},
      {"Min", Variadic<kMin>},
      {"Mod", Mod},
      {"Mul", Arithmetic<kMul>},
      {"Neg", Neg},
      {"Not", Not},
      {"Or", Arithmetic<kMax>},
      {"Pow", Pow},
      {"Reciprocal", Reciprocal},
      {"Round", UnaryOperator<Unary::Kind::kRound>},
      {"Sigmoid", UnaryOperator<Unary::Kind::kSigmoid>},
      {"Sign", Sign},
      {"Sin", UnaryOperator<Unary::Kind::kSin>},
      {"Sinh", UnaryOperator<Unary::Kind::kSinh>},
      {"Softplus", UnaryOperator<Unary::Kind::kSoftplus>},
      {"Sqrt", UnaryOperator<Unary::Kind::kSqrt>},
      {"Sub", Arithmetic<kSub>},
      {"Sum", Variadic<kAdd>},
      {"Tan", UnaryOperator<Unary::Kind::kTan>},
      {"Tanh", UnaryOperator<Unary::Kind::kTanh>},
      {"Where", WhereOperator},
      {"Xor", Comparison<Compare::Kind::kNotEqual>},
  };
}

}  // namespace kiln::onnx_import

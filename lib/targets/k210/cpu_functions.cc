// Functions of one float on the K210's CPU. Those that v4 has no opcode for are programs for its stack machine.
#include <cmath>
#include <numbers>

#include "targets/k210/cpu.h"

namespace kiln::k210 {
namespace {

using v4::BinaryOp;
using v4::Instruction;
using v4::UnaryOp;

// An expression, as stack-machine code that leaves its value on the stack.
class Formula {
 public:
  static Formula Element() { return Formula(ToBytes(Instruction::kPushElement)); }
  Formula(float constant) : code_(ToBytes(Instruction::kPushConstant, constant)) {}

  Formula Then(UnaryOp op) const { return Followed({}, Instruction::kFirstUnary, static_cast<uint8_t>(op)); }
  Formula With(BinaryOp op, const Formula& b) const {
    return Followed(b.code_, Instruction::kFirstBinary, static_cast<uint8_t>(op));
  }
  Bytes Program() const { return Followed({}, Instruction::kReturn, 0).code_; }

 private:
  explicit Formula(Bytes code) : code_(std::move(code)) {}
  Formula Followed(ByteView operand, Instruction first, uint8_t index) const {
    Bytes code = code_;
    AppendBytes(code, operand);
    code.push_back(static_cast<uint8_t>(first) + index);
    return Formula(std::move(code));
  }

  Bytes code_;
};

using F = const Formula&;

Formula operator+(F a, F b) { return a.With(BinaryOp::kAdd, b); }
Formula operator-(F a, F b) { return a.With(BinaryOp::kSub, b); }
Formula operator*(F a, F b) { return a.With(BinaryOp::kMul, b); }
Formula operator/(F a, F b) { return a.With(BinaryOp::kDiv, b); }
Formula operator-(F x) { return x.Then(UnaryOp::kNeg); }
Formula Min(F a, F b) { return a.With(BinaryOp::kMin, b); }
Formula Max(F a, F b) { return a.With(BinaryOp::kMax, b); }
Formula Abs(F x) { return x.Then(UnaryOp::kAbs); }
Formula Ceil(F x) { return x.Then(UnaryOp::kCeil); }
Formula Floor(F x) { return x.Then(UnaryOp::kFloor); }
Formula Exp(F x) { return x.Then(UnaryOp::kExp); }
Formula Log(F x) { return x.Then(UnaryOp::kLog); }
Formula Square(F x) { return x.Then(UnaryOp::kSquare); }

// Firmware is built with fast-math, so no formula passes through an infinity on the way to a finite result.
Formula Sqrt(F x) { return x * Max(x, FLT_MIN).Then(UnaryOp::kRsqrt); }
Formula Sigmoid(F x) { return 1 / (1 + Exp(Min(-x, 80))); }
Formula Sign(F x) { return Ceil(Min(Max(x, 0), 1)) + Floor(Max(Min(x, 0), -1)); }

// Horner's rule, with the highest power first.
Formula Polynomial(F x, std::initializer_list<float> coefficients) {
  Formula sum = *coefficients.begin();
  for (const float coefficient : std::span(coefficients).subspan(1)) sum = sum * x + coefficient;
  return sum;
}

// Abramowitz and Stegun 7.1.26, which is within 1.5e-7.
Formula Erf(F x) {
  const Formula series = Polynomial(1 / (1 + 0.3275911F * Abs(x)),
                                    {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0});
  return Sign(x) * (1 - series * Exp(-Square(x)));
}

// atan2(sine, cosine), by the half-angle formula and Abramowitz and Stegun 4.4.49. `radius` is their hypotenuse.
Formula Angle(F sine, F cosine, F radius) {
  const Formula t = sine / (radius + cosine);
  return 2 * t *
         Polynomial(Square(t), {0.0028662257F, -0.0161657367F, 0.0429096138F, -0.0752896400F, 0.1065626393F,
                                -0.1420889944F, 0.1999355085F, -0.3333314528F, 1});
}

Formula FormulaOf(Unary::Kind kind) {
  using enum Unary::Kind;
  const Formula x = Formula::Element();
  switch (kind) {
    case kAbs:
      return Abs(x);
    case kNeg:
      return -x;
    case kSign:
      return Sign(x);
    case kFloor:
      return Floor(x);
    case kCeil:
      return Ceil(x);
    case kRound:
      return Floor((x + 0.5F) / 2) + Ceil((x - 0.5F) / 2);
    case kExp:
      return Exp(x);
    case kLog:
      return Log(x);
    case kExpm1:
      return Exp(x) - 1;
    case kLog1p:
      return Log(1 + x);
    case kSqrt:
      return Sqrt(x);
    case kErf:
      return Erf(x);
    case kSin:
      return x.Then(UnaryOp::kSin);
    case kCos:
      return x.Then(UnaryOp::kCos);
    case kTan:
      return x.Then(UnaryOp::kSin) / x.Then(UnaryOp::kCos);
    case kAsin:
      return Angle(x, Sqrt(1 - Square(x)), 1);
    case kAcos:
      return std::numbers::pi_v<float> / 2 - Angle(x, Sqrt(1 - Square(x)), 1);
    case kAtan:
      return Angle(x, 1, Sqrt(1 + Square(x)));
    case kSinh:
      return (Exp(x) - Exp(-x)) / 2;
    case kCosh:
      return (Exp(x) + Exp(-x)) / 2;
    case kAsinh:
      return Sign(x) * Log(Abs(x) + Sqrt(Square(x) + 1));
    case kAcosh:
      return Log(x + Sqrt(Square(x) - 1));
    case kAtanh:
      return Log((1 + x) / (1 - x)) / 2;
    case kSigmoid:
      return Sigmoid(x);
    case kSoftplus:
      return Max(x, 0) + Log(1 + Exp(-Abs(x)));
    case kSilu:
      return x * Sigmoid(x);
    case kHardSwish:
      return x * Min(Max(x / 6 + 0.5F, 0), 1);
    case kGelu:
      return x * (1 + Erf(x / std::numbers::sqrt2_v<float>)) / 2;
    case kGeluTanh:
      return x * Sigmoid(1.5957691F * x * (1 + 0.044715F * Square(x)));
    case kTanh:
      break;
  }
  return 2 * Sigmoid(2 * x) - 1;
}

// Integer exponents go by repeated squaring, which is right for a negative base too. Others need a base of 0 or more.
Formula Power(F x, float exponent) {
  if (exponent < 0) return 1 / Power(x, -exponent);
  if (exponent == 0.5F) return Sqrt(x);
  if (exponent != std::floor(exponent)) return Exp(exponent * Log(Max(x, FLT_MIN)));
  if (exponent <= 1) return x * exponent + (1 - exponent);
  const Formula half = exponent < 4 ? x : Power(x, std::floor(exponent / 2));
  return std::fmod(exponent, 2.0F) == 0 ? Square(half) : Square(half) * x;
}

std::optional<Formula> FormulaOf(Node& node) {
  if (const NodeRef<Unary> unary(node); unary) return FormulaOf(unary->kind);
  const NodeRef<Binary> binary(node);
  const std::optional<float> b = binary ? ScalarOf(node.input(1)) : std::nullopt;
  if (!b || (binary->kind != Binary::Kind::kPow && binary->kind != Binary::Kind::kPRelu)) return std::nullopt;
  const Formula x = Formula::Element();
  const Formula y = binary->kind == Binary::Kind::kPow ? Power(x, *b) : Max(x, 0) + *b * Min(x, 0);
  const v4::Bounds bounds = ToBounds(binary->clamp);
  return binary->clamp.is_everything() ? y : Min(Max(y, bounds.min), bounds.max);
}

// A lookup table rounds its result to 256 levels, which suits an activation but not a function such as exp, whose
// values span orders of magnitude.
bool IsActivation(NodeRef<Unary> unary) {
  using enum Unary::Kind;
  constexpr Unary::Kind kActivations[] = {kAbs,  kNeg,       kErf,  kSigmoid,  kSoftplus,
                                          kSilu, kHardSwish, kGelu, kGeluTanh, kTanh};
  return std::ranges::count(kActivations, unary->kind) > 0;
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Unary>{.precision = Precision::kEither,
                                               .has_integer_form = IsActivation,
                                               .convert = ConvertFunction});

CpuBuilder::Result AddUnaryOp(UnaryOp op, const CpuBuilder::Result& x, CpuBuilder& cpu) {
  using enum Unary::Kind;
  if (op == UnaryOp::kSquare) return cpu.Apply(Binary::Kind::kMul, x, x);
  if (op == UnaryOp::kRsqrt) {
    return cpu.Add(Unary{kExp}, {cpu.Apply(Binary::Kind::kMul, cpu.Add(Unary{kLog}, {x}), cpu.Scalar(-0.5))});
  }
  constexpr Unary::Kind kKinds[] = {kAbs, kCeil, kCos,  kExp, kFloor,
                                    kLog, kNeg,  kSqrt, kSin};  // In the order of UnaryOp.
  return cpu.Add(Unary{kKinds[static_cast<size_t>(op)]}, {x});
}

}  // namespace

StatusOr<Layer> ConvertFunction(Node& node) {
  const std::optional<Formula> formula = FormulaOf(node);
  if (!formula || node.result()->type().dtype != DType::kFloat32)
    return InternalError("it is not a function of floats");
  const NodeRef<Unary> unary(node);
  return MakeLayer(node, FunctionWork{formula->Program(), unary && unary->kind == Unary::Kind::kSigmoid});
}

// Replaces a stack program with one node for each of its instructions.
Match DecomposeFunction(Node& node, Rewriter& rewriter) {
  const std::optional<Formula> formula = FormulaOf(node);
  const Bytes program = formula ? formula->Program() : Bytes();
  if (program.size() <= 3) return NoMatch("it needs no program");

  CpuBuilder cpu(node, rewriter);
  std::vector<CpuBuilder::Result> stack;
  ByteReader code(program);
  for (auto next = code.Read<Instruction>(); next != Instruction::kReturn; next = code.Read<Instruction>()) {
    const auto after = [&](Instruction first) { return static_cast<uint32_t>(next) - static_cast<uint32_t>(first); };
    if (next < Instruction::kFirstUnary) {
      stack.emplace_back(next == Instruction::kPushElement ? node.input() : cpu.Scalar(code.Read<float>()));
    } else if (next < Instruction::kFirstBinary) {
      stack.back() = AddUnaryOp(UnaryOp{after(Instruction::kFirstUnary)}, stack.back(), cpu);
    } else {
      stack.end()[-2] = cpu.Apply(kBinaryKinds[after(Instruction::kFirstBinary)], stack.end()[-2], stack.back());
      stack.pop_back();
    }
  }
  return cpu.Replace(stack.back());
}

}  // namespace kiln::k210

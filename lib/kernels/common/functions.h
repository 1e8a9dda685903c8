// Activation functions of vectors, accurate to a few ULP of their largest values.
#pragma once

#include "kernels/common/compiled_forms.h"
#include "kernels/common/vector.h"

namespace kiln::kernels {

template <UnaryOp kOp>
inline constexpr bool kHasUnary = (kForms.unary_ops & Bit(kOp)) != 0;

/// With kExact no multiply and add are fused, so that every instruction set gives the same bits.
template <class V, bool kExact = false>
struct Functions {
  /// Adding this rounds to an integer n, and leaves the biased exponent of 2^(n - 1) in the low bits.
  static constexpr float kRounder = 0x1.8p23F + 126;

  static V MulAdd(V a, V b, V c) { return kExact ? a * b + c : V::MulAdd(a, b, c); }
  static V MulAdd(V a, float b, float c) { return MulAdd(a, V::Splat(b), V::Splat(c)); }

  /// Lowest power first.
  template <class... Rest>
  static V Polynomial(V x, float constant, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) {
      return V::Splat(constant);
    } else {
      return MulAdd(Polynomial(x, rest...), x, V::Splat(constant));
    }
  }

  /// e^x * 2^lift = 2^(n - 1 + lift) * 2 e^r with |r| <= ln(2) / 2.
  static V LiftedExp(V x, V lift) {
    const V shifted = MulAdd(x, 0x1.715476p0F, kRounder);
    const V n = shifted - V::Splat(kRounder);
    // ln(2) in two parts, of which the first has few enough bits for an exact product.
    const V r = MulAdd(n, V::Splat(-0x1.7f7d1cp-20F), MulAdd(n, V::Splat(-0x1.62e4p-1F), x));
    return Polynomial(r, 2.0F, 2.0F, 1.0F, 2.0F / 6, 2.0F / 24, 2.0F / 120, 2.0F / 720) * V::ToExponent(shifted + lift);
  }

  /// Results below 2^-125 become 0.
  static V Exp(V x) { return LiftedExp(Clamper<V>({-87.5F, 89})(x), V::Splat(-0.0F)); }

  /// Exp with gradual underflow, since a later logarithm can tell subnormals apart. Producing one is slow, so inputs
  /// far below, such as masked scores, go straight to 0.
  static V GradualExp(V x) {
    const V low = x + V::Splat(80);
    const V lifted = LiftedExp(Clamper<V>({-104, 89})(x), V::IfNegative(low, V::Splat(64), V::Splat(0)));
    return lifted * V::IfNegative(low, V::IfNegative(x + V::Splat(104), V::Splat(0), V::Splat(0x1p-64F)), V::Splat(1));
  }

  /// 1 + e^-x. The 1 hides the error that a large |x| brings, so the range reduction is cheaper than Exp's: it is in
  /// base 2, and the polynomial is a minimax fit of 2 * 2^r for |r| <= 1/2.
  static V OnePlusExpOfMinus(V x) {
    const V power = Clamper<V>({-126, 128.4F})(x * V::Splat(-0x1.715476p0F));
    const V shifted = power + V::Splat(kRounder);
    const V r = power - (shifted - V::Splat(kRounder));
    return MulAdd(Polynomial(r, 2.0F, 1.38629396F, 0.48044484F, 0.111014675F, 0.0193430351F, 0.00265294705F),
                  V::ToExponent(shifted), V::Splat(1));
  }

  static V Sigmoid(V x) { return V::Splat(1) / OnePlusExpOfMinus(x); }
  static V Silu(V x) { return x / OnePlusExpOfMinus(x); }
  static V HardSwish(V x) { return x * Clamper<V>({0, 1})(MulAdd(x, 1.0F / 6, 0.5F)); }
  static V GeluTanh(V x) { return x / OnePlusExpOfMinus(x * MulAdd(x * x, 0.0713548163F, 1.59576912F)); }

  /// Near zero the closed form suffers cancellation, so a Taylor series takes over.
  static V Tanh(V x) {
    const V square = x * x;
    return V::IfNegative(square - V::Splat(1.0F / 16), x * Polynomial(square, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315),
                         V::Splat(1) - V::Splat(2) / (Exp(x + x) + V::Splat(1)));
  }

  /// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8.
  static V Gelu(V x) {
    const V t = V::Splat(1) / MulAdd(V::Max(x, V::Splat(0) - x), 0.2316419F, 1);
    const V density = Exp(x * x * V::Splat(-0.5F)) * V::Splat(0.39894228F);
    const V tail = density * t * Polynomial(t, 0.31938153F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F);
    return x * V::IfNegative(x, tail, V::Splat(1) - tail);
  }

  /// Calls use(function) with the function that `op` names, if that is an activation.
  template <class Use>
  static void WithActivation(UnaryOp op, const Use& use) {
    if (kHasUnary<UnaryOp::kSigmoid> && op == UnaryOp::kSigmoid) use([](V x) { return Sigmoid(x); });
    if (kHasUnary<UnaryOp::kSilu> && op == UnaryOp::kSilu) use([](V x) { return Silu(x); });
    if (kHasUnary<UnaryOp::kHardSwish> && op == UnaryOp::kHardSwish) use([](V x) { return HardSwish(x); });
    if (kHasUnary<UnaryOp::kGelu> && op == UnaryOp::kGelu) use([](V x) { return Gelu(x); });
    if (kHasUnary<UnaryOp::kGeluTanh> && op == UnaryOp::kGeluTanh) use([](V x) { return GeluTanh(x); });
    if (kHasUnary<UnaryOp::kTanh> && op == UnaryOp::kTanh) use([](V x) { return Tanh(x); });
  }
};

}  // namespace kiln::kernels

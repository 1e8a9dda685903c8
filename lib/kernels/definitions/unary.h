#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/common/functions.h"

namespace kiln::kernels {

struct Unary {
  static constexpr const char* kName = "unary";
  static constexpr bool kInPlace = true;
  int32_t count;
  UnaryOp op;
  Bounds clamp;  // For kClamp.
  KILN_FIELDS(count, op, clamp)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, count);
    list.Output("output", kFloatSize, count);
  }
  int32_t& Rows() { return count; }
  double Cycles() const { return kCyclesPerElement * count; }
  void NeedForms(Forms& forms) const { forms.unary_ops |= Bit(op); }

  template <class V>
  [[gnu::flatten]] void Run(const float* input, float* output) const {
    const auto vectors = [&](const auto& function) {
      ForEachVector<V>(count,
                       [&](ptrdiff_t i, auto lanes) { lanes.Store(output + i, function(lanes.Load(input + i))); });
    };
    if (op == UnaryOp::kClamp) return vectors(Clamper<V>(clamp));
    if (kHasUnary<UnaryOp::kExp> && op == UnaryOp::kExp)
      return vectors([](V x) { return Functions<V>::GradualExp(x); });
    if (IsActivation(op)) return Functions<V>::WithActivation(op, vectors);
    float (*function)(float) = nullptr;
    const auto offer = [&](UnaryOp offered, float (*scalar)(float)) {
      if ((kForms.unary_ops & Bit(offered)) != 0 && offered == op) function = scalar;
    };
    // On Windows fabsf is inline. Taking its address could make the linker use this instruction set's copy everywhere.
    offer(UnaryOp::kAbs, [](float x) { return fabsf(x); });
    offer(UnaryOp::kNeg, [](float x) { return -x; });
    offer(UnaryOp::kSign, [](float x) { return x > 0 ? 1 : x < 0 ? -1 : x; });
    offer(UnaryOp::kFloor, floorf);
    offer(UnaryOp::kCeil, ceilf);
    offer(UnaryOp::kRound, nearbyintf);
    offer(UnaryOp::kLog, logf);
    offer(UnaryOp::kExpm1, expm1f);
    offer(UnaryOp::kLog1p, log1pf);
    offer(UnaryOp::kSqrt, sqrtf);
    offer(UnaryOp::kErf, erff);
    offer(UnaryOp::kSin, sinf);
    offer(UnaryOp::kCos, cosf);
    offer(UnaryOp::kTan, tanf);
    offer(UnaryOp::kAsin, asinf);
    offer(UnaryOp::kAcos, acosf);
    offer(UnaryOp::kAtan, atanf);
    offer(UnaryOp::kSinh, sinhf);
    offer(UnaryOp::kCosh, coshf);
    offer(UnaryOp::kAsinh, asinhf);
    offer(UnaryOp::kAcosh, acoshf);
    offer(UnaryOp::kAtanh, atanhf);
    offer(UnaryOp::kSoftplus, [](float x) { return (x > 0 ? x : 0) + log1pf(expf(-fabsf(x))); });
    for (int i = 0; function != nullptr && i < count; ++i) output[i] = function(input[i]);
  }
};

}  // namespace kiln::kernels

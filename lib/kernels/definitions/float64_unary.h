#pragma once

#include <math.h>
#include <stdint.h>

#include "kernels/common/codes.h"

namespace kiln::kernels {

struct Float64Unary {
  static constexpr const char* kName = "float64_unary";
  static constexpr bool kInPlace = true;
  int32_t count;
  UnaryOp op;  // Not kClamp.
  KILN_FIELDS(count, op)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kDoubleSize, count);
    list.Output("output", kDoubleSize, count);
  }

  void Run(const double* input, double* output) const {
    for (int i = 0; i < count; ++i) output[i] = Apply(input[i]);
  }

  double Apply(double x) const {
    if (op == UnaryOp::kAbs) return fabs(x);
    if (op == UnaryOp::kNeg) return -x;
    if (op == UnaryOp::kSign) return x > 0 ? 1 : x < 0 ? -1 : x;
    if (op == UnaryOp::kFloor) return floor(x);
    if (op == UnaryOp::kCeil) return ceil(x);
    if (op == UnaryOp::kRound) return nearbyint(x);
    if (op == UnaryOp::kExp) return exp(x);
    if (op == UnaryOp::kLog) return log(x);
    if (op == UnaryOp::kExpm1) return expm1(x);
    if (op == UnaryOp::kLog1p) return log1p(x);
    if (op == UnaryOp::kSqrt) return sqrt(x);
    if (op == UnaryOp::kErf) return erf(x);
    if (op == UnaryOp::kSin) return sin(x);
    if (op == UnaryOp::kCos) return cos(x);
    if (op == UnaryOp::kTan) return tan(x);
    if (op == UnaryOp::kAsin) return asin(x);
    if (op == UnaryOp::kAcos) return acos(x);
    if (op == UnaryOp::kAtan) return atan(x);
    if (op == UnaryOp::kSinh) return sinh(x);
    if (op == UnaryOp::kCosh) return cosh(x);
    if (op == UnaryOp::kTanh) return tanh(x);
    if (op == UnaryOp::kAsinh) return asinh(x);
    if (op == UnaryOp::kAcosh) return acosh(x);
    if (op == UnaryOp::kAtanh) return atanh(x);
    if (op == UnaryOp::kSigmoid) return 1 / (1 + exp(-x));
    if (op == UnaryOp::kSoftplus) return fmax(x, 0) + log1p(exp(-fabs(x)));
    if (op == UnaryOp::kSilu) return x / (1 + exp(-x));
    if (op == UnaryOp::kHardSwish) return x * fmin(fmax(x / 6 + 0.5, 0), 1);
    if (op == UnaryOp::kGelu) return x * (1 + erf(x / sqrt(2.0))) / 2;
    if (op == UnaryOp::kGeluTanh) return x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2;
    return x;
  }
};

}  // namespace kiln::kernels

#pragma once

#include <math.h>
#include <stddef.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct Float64Binary {
  static constexpr const char* kName = "float64_binary";
  static constexpr bool kInPlace = true;
  Loops loops;
  BinaryOp op;
  KILN_FIELDS(loops, op)

  template <class List>
  void Operands(List& list) const {
    loops.ListOperands(list, kDoubleSize, kDoubleSize);
  }
  bool IsSound() const { return loops.IsSound(); }

  void Run(const double* a, const double* b, double* output) const {
    ForEachElement(loops, [&](ptrdiff_t at_a, ptrdiff_t at_b, ptrdiff_t to) { output[to] = Apply(a[at_a], b[at_b]); });
  }

  double Apply(double a, double b) const {
    if (op == BinaryOp::kMin) return IsNan(b) || b < a ? b : a;
    if (op == BinaryOp::kMax) return IsNan(b) || b > a ? b : a;
    if (op == BinaryOp::kPRelu) return a < 0 ? a * b : a;
    if (op == BinaryOp::kRemainder) return fmod(a, b);
    if (op == BinaryOp::kPow) return pow(a, b);
    return op == BinaryOp::kAdd ? a + b : op == BinaryOp::kSub ? a - b : op == BinaryOp::kMul ? a * b : a / b;
  }
};

}  // namespace kiln::kernels

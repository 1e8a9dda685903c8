// Binary arithmetic on uint8, as TFLite's. With a and b less their zero points, the result before it is stored is:
//
//   add, sub   Rescale(Rescale(a * 2^20, of_a) +- Rescale(b * 2^20, of_b), of_result)
//   mul        Rescale(a * b, of_result)
//   PReLU      that where a is negative, and elsewhere Rescale(a, of_a)
//   min, max   of Rescale(a, of_a) and Rescale(b, of_b)
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/loops.h"
#include "kernels/cores/chosen.h"

namespace kiln::kernels {

struct FixedPointBinary {
  static constexpr const char* kName = "fixed_point_binary";
  static constexpr bool kInPlace = true;
  static constexpr int kAddShift = 20;
  Loops loops;
  BinaryOp op;
  int32_t a_zero, b_zero;
  Multiplier of_a, of_b, of_result;
  StoredRange range;
  KILN_FIELDS(loops, op, a_zero, b_zero, of_a, of_b, of_result, range)

  template <class List>
  void Operands(List& list) const {
    loops.ListOperands(list, kByteSize, kByteSize);
  }
  bool IsSound() const {
    return loops.IsSound() && loops.stride[Loops::kOut][0] == 1 &&
           Within(0, 1, loops.stride[Loops::kA][0], loops.stride[Loops::kB][0]) &&
           Within(0, UINT8_MAX, a_zero, b_zero) && of_a.IsSound() && of_b.IsSound() && of_result.IsSound() &&
           range.IsOfBytes() && (!Adds() || (of_a.shift <= 0 && of_b.shift <= 0));
  }
  Loops& Rows() { return loops; }
  double Cycles() const { return 10 * loops.Iterations(); }
  static bool IsIntegerOnly() { return true; }

  [[gnu::always_inline]] void Run(const uint8_t* a, const uint8_t* b, uint8_t* output) const {
    for (OuterIndex at(loops); !at.done; Advance(at, loops, 1)) {
      const uint8_t *const a_run = a + at.offset[Loops::kA], *const b_run = b + at.offset[Loops::kB];
      uint8_t* const run = output + at.offset[Loops::kOut];
      const int vectors = Core::kLanes > 1 && (Adds() || op == BinaryOp::kMul) ? loops.size[0] / Core::kLanes : 0;
      for (int i = 0; i < vectors * Core::kLanes; i += Core::kLanes) Combine<Core>(a_run, b_run, run, i);
      for (int i = vectors * Core::kLanes; i < loops.size[0]; ++i) Combine<Core::Scalar>(a_run, b_run, run, i);
    }
  }

 private:
  [[gnu::always_inline]] bool Adds() const { return op == BinaryOp::kAdd || op == BinaryOp::kSub; }

  template <class C>
  [[gnu::always_inline]] void Combine(const uint8_t* a_run, const uint8_t* b_run, uint8_t* run, int i) const {
    const auto a = (loops.stride[Loops::kA][0] == 0 ? C::Splat(*a_run) : C::Load(a_run + i)) - C::Splat(a_zero);
    const auto b = (loops.stride[Loops::kB][0] == 0 ? C::Splat(*b_run) : C::Load(b_run + i)) - C::Splat(b_zero);
    if (Adds()) {
      const auto first = C::Scale(a * C::Splat(1 << kAddShift), of_a, 8 + kAddShift);
      const auto second = C::Scale(b * C::Splat(1 << kAddShift), of_b, 8 + kAddShift);
      return C::Store(
          run + i, C::Scale(op == BinaryOp::kAdd ? first + second : first - second, of_result, 9 + kAddShift), range);
    }
    if constexpr (C::kLanes == 1) {
      if (op == BinaryOp::kMin) return C::Store(run + i, Least(C::Scale(a, of_a, 8), C::Scale(b, of_b, 8)), range);
      if (op == BinaryOp::kMax) return C::Store(run + i, Most(C::Scale(a, of_a, 8), C::Scale(b, of_b, 8)), range);
      if (op == BinaryOp::kPRelu && a >= 0) return C::Store(run + i, C::Scale(a, of_a, 8), range);
    }
    C::Store(run + i, C::Scale(a * b, of_result, 16), range);
  }
};

}  // namespace kiln::kernels

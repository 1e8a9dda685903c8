#pragma once

#include <stddef.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct IntegerBinary {
  static constexpr const char* kName = "integer_binary";
  static constexpr const char* kFailure = "an integer is divided by zero";
  static constexpr bool kInPlace = true;
  Loops loops;
  BinaryOp op;
  Element element;
  KILN_FIELDS(loops, op, element)

  template <class List>
  void Operands(List& list) const {
    loops.ListOperands(list, SizeOf(element), SizeOf(element));
  }
  bool IsSound() const { return loops.IsSound() && op <= BinaryOp::kRemainder; }
  static bool IsIntegerOnly() { return true; }

  bool Run(const void* a, const void* b, void* output) const {
    const bool divides = op == BinaryOp::kDiv || op == BinaryOp::kRemainder;
    bool defined = true;
    WithIntegerType(element, [&](auto zero) {
      using T = decltype(zero);
      ForEachElement(loops, [&](ptrdiff_t at_a, ptrdiff_t at_b, ptrdiff_t to) {
        const T y = static_cast<const T*>(b)[at_b];
        defined = defined && !(divides && y == 0);
        if (defined) static_cast<T*>(output)[to] = ApplyToIntegers(op, static_cast<const T*>(a)[at_a], y);
      });
    });
    return defined;
  }
};

}  // namespace kiln::kernels

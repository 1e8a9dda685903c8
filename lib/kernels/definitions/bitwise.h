#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct Bitwise {
  static constexpr const char* kName = "bitwise";
  static constexpr bool kInPlace = true;
  Loops loops;
  BitwiseOp op;
  Element element;
  KILN_FIELDS(loops, op, element)

  template <class List>
  void Operands(List& list) const {
    loops.ListOperands(list, SizeOf(element), SizeOf(element));
  }
  bool IsSound() const { return loops.IsSound(); }
  static bool IsIntegerOnly() { return true; }

  void Run(const void* a, const void* b, void* output) const {
    WithIntegerType(element, [&](auto zero) {
      using T = decltype(zero);
      ForEachElement(loops, [&](ptrdiff_t at_a, ptrdiff_t at_b, ptrdiff_t to) {
        static_cast<T*>(output)[to] =
            static_cast<T>(Apply(static_cast<uint64_t>(static_cast<const T*>(a)[at_a]),
                                 static_cast<uint64_t>(static_cast<const T*>(b)[at_b]), kIsSigned<T>));
      });
    });
  }

  uint64_t Apply(uint64_t x, uint64_t y, bool is_signed) const {
    if (op == BitwiseOp::kShiftLeft) return y < 64 ? x << y : 0;
    const uint64_t sign = is_signed ? 0 - (x >> 63) : 0;
    if (op == BitwiseOp::kShiftRight) return y < 64 ? ((x ^ sign) >> y) ^ sign : sign;
    return op == BitwiseOp::kAnd ? x & y : op == BitwiseOp::kOr ? x | y : x ^ y;
  }
};

}  // namespace kiln::kernels

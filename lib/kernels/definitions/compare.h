#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct Compare {
  static constexpr const char* kName = "compare";
  Loops loops;
  CompareOp op;
  Element element;
  KILN_FIELDS(loops, op, element)

  template <class List>
  void Operands(List& list) const {
    loops.ListOperands(list, SizeOf(element), kByteSize);
  }
  bool IsSound() const { return loops.IsSound(); }
  bool IsIntegerOnly() const { return !IsFloat(element); }

  [[gnu::always_inline]] void Run(const void* a, const void* b, uint8_t* output) const {
    WithType(element, [&](auto zero) {
      using T = decltype(zero);
      ForEachElement(loops, [&](ptrdiff_t at_a, ptrdiff_t at_b, ptrdiff_t to) {
        const T x = static_cast<const T*>(a)[at_a];
        const T y = static_cast<const T*>(b)[at_b];
        output[to] = op == CompareOp::kEqual      ? x == y
                     : op == CompareOp::kNotEqual ? x != y
                     : op == CompareOp::kLess     ? x < y
                                                  : x <= y;
      });
    });
  }
};

}  // namespace kiln::kernels

// From float to an integer it drops the fraction and saturates, with NaN as 0.
#pragma once

#include <stdint.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct Cast {
  static constexpr const char* kName = "cast";
  int32_t count;
  Element from, to;
  KILN_FIELDS(count, from, to)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", SizeOf(from), count);
    list.Output("output", SizeOf(to), count);
  }
  int32_t& Rows() { return count; }
  double Cycles() const { return kCyclesPerElement * count; }
  bool IsIntegerOnly() const { return !IsFloat(from) && !IsFloat(to); }

  [[gnu::always_inline]] void Run(const void* input, void* output) const {
    const bool as_bool = from == Element::kBool || to == Element::kBool;
    WithType(from, [&](auto source) KILN_INLINE_LAMBDA {
      WithType(to, [&](auto result) {
        using From = decltype(source);
        using To = decltype(result);
        for (int i = 0, end = count; i < end; ++i) {
          const From x = static_cast<const From*>(input)[i];
          if constexpr (kIsFloat<From> && !kIsFloat<To>) {
            static_cast<To*>(output)[i] = as_bool ? To{x != 0} : Saturate<To>(x);
          } else {
            static_cast<To*>(output)[i] = as_bool ? static_cast<To>(x != 0) : static_cast<To>(x);
          }
        }
      });
    });
  }
};

}  // namespace kiln::kernels

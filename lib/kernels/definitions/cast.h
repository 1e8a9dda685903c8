// Converts between element types. From float to an integer it truncates and saturates, with NaN as 0.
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
    WithType(from, [&](auto source) KILN_INLINE_LAMBDA {
      using From = decltype(source);
      const auto convert = [&](auto result) {
        Convert(static_cast<const From*>(input), static_cast<decltype(result)*>(output));
      };
      if constexpr (kIsFloat<From>) {
        WithType(to, convert);
      } else {
        WithWrappingType(to, convert);
      }
    });
  }

  template <class From, class To>
  void Convert(const From* input, To* output) const {
    const bool as_bool = from == Element::kBool || to == Element::kBool;
    for (int i = 0, end = count; i < end; ++i) {
      const From x = input[i];
      if constexpr (kIsFloat<From> && !kIsFloat<To>) {
        output[i] = as_bool ? To{x != 0} : Saturate<To>(x);
      } else {
        output[i] = as_bool ? static_cast<To>(x != 0) : static_cast<To>(x);
      }
    }
  }
};

}  // namespace kiln::kernels

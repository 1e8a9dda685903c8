#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct TopIndices {
  static constexpr const char* kName = "top_indices";
  Axes axes;
  int32_t count;
  bool largest;
  Element element;
  KILN_FIELDS(axes, count, largest, element)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", SizeOf(element), axes.Count());
    list.Output("output", kInt64Size, axes.CountWith(count));
  }
  bool IsSound() const { return axes.IsSound() && Within(1, axes.size, count); }
  bool IsIntegerOnly() const { return !IsFloat(element); }

  [[gnu::always_inline]] void Run(const void* input, int64_t* output) const {
    WithType(element, [&](auto zero) {
      for (ptrdiff_t outer = 0; outer < axes.outer; ++outer) {
        for (int inner = 0; inner < axes.inner; ++inner) {
          RankLine(static_cast<const decltype(zero)*>(input) + outer * axes.size * axes.inner + inner,
                   output + outer * count * axes.inner + inner);
        }
      }
    });
  }

  /// An insertion sort into the output, which needs no other memory.
  template <class T>
  void RankLine(const T* line, int64_t* ranked) const {
    const ptrdiff_t step = axes.inner;
    const auto less = [](T a, T b) { return !IsNan(a) && (IsNan(b) || a < b); };
    for (ptrdiff_t i = 0; i < axes.size; ++i) {
      const T x = line[i * step];
      ptrdiff_t place = i < count ? i : count;
      for (; place > 0; --place) {
        const int64_t ahead = ranked[(place - 1) * step];
        if (!(largest ? less(line[ahead * step], x) : less(x, line[ahead * step]))) break;
        if (place < count) ranked[place * step] = ahead;
      }
      if (place < count) ranked[place * step] = i;
    }
  }
};

}  // namespace kiln::kernels

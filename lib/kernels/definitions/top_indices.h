// The indices of the top k along the middle axis, in order. Ties go to the lower index.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/common/heap.h"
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

  /// The best so far are a heap in the output, with the worst of them at its root. That needs no other memory.
  template <class T>
  void RankLine(const T* line, int64_t* ranked) const {
    const ptrdiff_t step = axes.inner;
    if (element == Element::kBool) return Partition(line, ranked);
    const auto is_worse = [&](int64_t a, int64_t b) {
      const T x = line[(largest ? a : b) * step], y = line[(largest ? b : a) * step];
      if (IsNan(x) || IsNan(y)) return IsNan(x) == IsNan(y) ? a > b : IsNan(y);
      return x == y ? a > b : x < y;
    };
    Heap<int64_t, decltype(is_worse)> best{ranked, step, count, is_worse};
    for (ptrdiff_t i = 0; i < count; ++i) best[i] = i;
    best.Arrange();
    for (ptrdiff_t i = count; i < axes.size; ++i) {
      if (is_worse(best[0], i)) best.Sink(0, i);
    }
    while (best.size > 1) best.Pop();
  }

  /// Bools are ranked in two passes, which is how a mask becomes a list of positions.
  template <class T>
  void Partition(const T* line, int64_t* ranked) const {
    const ptrdiff_t step = axes.inner;
    ptrdiff_t place = 0;
    for (int pass = 0; pass < 2; ++pass) {
      for (ptrdiff_t i = 0; i < axes.size && place < count; ++i) {
        if ((line[i * step] != 0) == (largest == (pass == 0))) ranked[place++ * step] = i;
      }
    }
  }
};

}  // namespace kiln::kernels

// (input - mean) * factor along the middle axis.
#pragma once

#include <stddef.h>

#include "kernels/common/axes.h"
#include "kernels/common/vector.h"

namespace kiln::kernels {

struct Normalize {
  static constexpr const char* kName = "normalize";
  static constexpr bool kInPlace = true;
  Axes axes;
  KILN_FIELDS(axes)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, axes.Count());
    list.Table("table", kFloatSize, 2, axes.size);
    list.Output("output", kFloatSize, axes.Count());
  }
  bool IsSound() const { return axes.IsSound(); }
  int32_t& Rows() { return axes.outer; }
  double Cycles() const { return kCyclesPerElement * axes.Count(); }

  /// `table` holds the means and then the factors.
  template <class V>
  void Run(const float* input, const float* table, float* output) const {
    constexpr int kMostColours = 4;
    const ptrdiff_t size = axes.size;
    if (axes.inner == 1 && size <= kMostColours) {  // Interleaved colours repeat after `size` vectors.
      float means[kMostColours * V::kLanes], factors[kMostColours * V::kLanes];
      for (int i = 0; i < size * V::kLanes; ++i) means[i] = table[i % size];
      for (int i = 0; i < size * V::kLanes; ++i) factors[i] = table[size + i % size];
      ptrdiff_t phase = 0;
      return ForEachVector<V>(axes.outer * size, [&](ptrdiff_t i, auto lanes) {
        lanes.Store(output + i, (lanes.Load(input + i) - V::Load(means + phase)) * V::Load(factors + phase));
        phase = phase + V::kLanes == size * V::kLanes ? 0 : phase + V::kLanes;
      });
    }
    for (ptrdiff_t plane = 0; plane < axes.outer * size; ++plane, input += axes.inner, output += axes.inner) {
      const V mean = V::Splat(table[plane % size]), factor = V::Splat(table[size + plane % size]);
      ForEachVector<V>(axes.inner, [&](ptrdiff_t i, auto lanes) {
        lanes.Store(output + i, (lanes.Load(input + i) - mean) * factor);
      });
    }
  }
};

}  // namespace kiln::kernels

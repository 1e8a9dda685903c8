#pragma once

#include <math.h>
#include <stddef.h>

#include "kernels/common/functions.h"
#include "kernels/common/reduction.h"

namespace kiln::kernels {

struct Softmax {
  static constexpr const char* kName = "softmax";
  static constexpr bool kInPlace = true;
  Axes axes;
  KILN_FIELDS(axes)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, axes.Count());
    list.Output("output", kFloatSize, axes.Count());
  }
  bool IsSound() const { return axes.IsSound(); }
  int32_t& Rows() { return axes.outer; }
  double Cycles() const { return axes.Count(); }

  template <class V>
  void Run(const float* input, float* output) const {
    ForEachLine<V>(axes, input, output, [&](const float* in, float* out, const auto& lines) {
      const V largest = lines.Total(
          V::Splat(-INFINITY), [](V a, V b) { return V::Max(a, b); },
          [&](ptrdiff_t i, auto lanes) { return lanes.Load(in + i); });
      const V sum = lines.Total(
          V::Splat(0), [](V a, V b) { return a + b; },
          [&](ptrdiff_t i, auto lanes) {
            const V power = Functions<V, true>::GradualExp(lanes.Load(in + i) - largest);
            lanes.Store(out + i, power);
            return power;
          });
      lines.ForEach([&](ptrdiff_t i, auto lanes) { lanes.Store(out + i, lanes.Load(out + i) / sum); });
    });
  }
};

}  // namespace kiln::kernels

#pragma once

#include <math.h>
#include <stddef.h>

#include "kernels/common/reduction.h"

namespace kiln::kernels {

struct LayerNorm {
  static constexpr const char* kName = "layer_norm";
  static constexpr bool kInPlace = true;
  Axes axes;
  float epsilon;
  KILN_FIELDS(axes, epsilon)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, axes.Count());
    list.Output("output", kFloatSize, axes.Count());
  }
  bool IsSound() const { return axes.IsSound(); }
  int32_t& Rows() { return axes.outer; }
  double Cycles() const { return axes.Count(); }

  /// The corrected two-pass algorithm: deviations from a first mean refine it, so a large mean causes no cancellation.
  template <class V>
  void Run(const float* input, float* output) const {
    ForEachLine<V>(axes, input, output, [&](const float* in, float* out, const auto& lines) {
      const auto mean_of = [&](const auto& function) {
        const V sum = lines.Total(
            V::Splat(0), [](V a, V b) { return a + b; },
            [&](ptrdiff_t i, auto lanes) { return function(lanes.Load(in + i)); });
        return sum / V::Splat(static_cast<float>(axes.size));
      };
      const V rough = mean_of([](V x) { return x; });
      const V error = mean_of([&](V x) { return x - rough; });
      float factors[V::kLanes];
      mean_of([&](V x) { return (x - rough - error) * (x - rough - error); }).Store(factors);
      for (float& factor : factors) factor = 1 / sqrtf(factor + epsilon);
      lines.ForEach([&](ptrdiff_t i, auto lanes) {
        lanes.Store(out + i, (lanes.Load(in + i) - rough - error) * V::Load(factors));
      });
    });
  }
};

}  // namespace kiln::kernels

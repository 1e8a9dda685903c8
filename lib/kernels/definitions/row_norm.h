// Layer norm along the last axis, with its scale and shift.
#pragma once

#include <math.h>
#include <stddef.h>

#include "kernels/common/vector.h"

namespace kiln::kernels {

struct RowNorm {
  static constexpr const char* kName = "row_norm";
  static constexpr bool kInPlace = true;
  /// Longer rows would lose precision without blocked summation.
  static constexpr int kLongest = 8192;
  int32_t rows, length;
  float epsilon;
  KILN_FIELDS(rows, length, epsilon)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, rows, length);
    list.Table("scales", kFloatSize, length);
    list.Table("shifts", kFloatSize, length);
    list.Output("output", kFloatSize, rows, length);
  }
  bool IsSound() const { return Within(1, kLongest, length); }
  int32_t& Rows() { return rows; }
  double Cycles() const { return 0.6 * rows * length; }

  /// The corrected two-pass algorithm: deviations from a first mean refine it, so a large mean causes no cancellation.
  template <class V>
  [[gnu::flatten]] void Run(const float* input, const float* scales, const float* shifts, float* output) const {
    const ptrdiff_t count = length;
    for (int row = 0; row < rows; ++row, input += count, output += count) {
      const V rough = V::Splat(MeanOf<V>(input, count, [](V x) { return x; }));
      const V error = V::Splat(MeanOf<V>(input, count, [&](V x) { return x - rough; }));
      const float variance = MeanOf<V>(input, count, [&](V x) { return (x - rough - error) * (x - rough - error); });
      const V factor = V::Splat(1 / sqrtf(variance + epsilon));
      ForEachVector<V>(count, [&](ptrdiff_t i, auto lanes) {
        const V normal = (lanes.Load(input + i) - rough - error) * factor;
        lanes.Store(output + i, V::MulAdd(normal, lanes.Load(scales + i), lanes.Load(shifts + i)));
      });
    }
  }

  /// Four accumulators hide the latency of an add.
  template <class V, class Function>
  static float MeanOf(const float* values, ptrdiff_t count, const Function& function) {
    V sums[4] = {V::Splat(0), V::Splat(0), V::Splat(0), V::Splat(0)};
    ptrdiff_t left = count;
    for (; left >= 4 * V::kLanes; left -= 4 * V::kLanes, values += 4 * V::kLanes)
      Unrolled<4>([&](int i) { sums[i] = sums[i] + function(V::Load(values + i * V::kLanes)); });
    ForEachVector<V>(left, [&](ptrdiff_t i, auto lanes) {
      sums[0] = sums[0] + lanes.Keep(function(lanes.Load(values + i)), V::Splat(0));
    });
    float parts[V::kLanes];
    (sums[0] + sums[1] + (sums[2] + sums[3])).Store(parts);
    for (int half = V::kLanes / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) parts[i] += parts[i + half];
    }
    return parts[0] / static_cast<float>(count);
  }
};

}  // namespace kiln::kernels

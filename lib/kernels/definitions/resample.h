// Resamples the middle axis to `count` elements, each a weighted sum of `taps` inputs, as linear and cubic resizing do.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/axes.h"
#include "kernels/common/vector.h"

namespace kiln::kernels {

struct Resample {
  static constexpr const char* kName = "resample";
  static constexpr const char* kFailure = "an index is outside its axis";
  Axes axes;
  int32_t count, taps;
  KILN_FIELDS(axes, count, taps)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, axes.Count());
    list.Table("weights", kFloatSize, count, taps);
    list.Table("indices", kInt32Size, count, taps);
    list.Output("output", kFloatSize, axes.CountWith(count));
  }
  bool IsSound() const { return axes.IsSound() && AtLeast(1, count, taps); }
  int32_t& Rows() { return axes.outer; }
  Region Share(Part part) const { return {part.Of(int64_t{axes.outer} * count), {0, axes.inner}}; }
  double Cycles() const { return kCyclesPerElement * axes.CountWith(count) * taps; }

  /// The region's rows count along the first two axes of the output together.
  template <class V>
  bool Run(const float* input, const float* weights, const int32_t* indices, float* output, Region region) const {
    const ptrdiff_t inner = axes.inner, length = count, terms = taps;
    const auto size = static_cast<uint32_t>(axes.size);
    bool inside = true;
    input += region.rows.begin / length * inner * axes.size;
    for (ptrdiff_t row = region.rows.begin, index = row % length; row < region.rows.end; ++row) {
      ForEachVector<V>(inner, [&](ptrdiff_t i, auto lanes) {
        V sum = V::Splat(0);
        for (ptrdiff_t tap = index * terms; tap < (index + 1) * terms; ++tap) {
          const int32_t source = indices[tap];
          if (static_cast<uint32_t>(source) >= size) return static_cast<void>(inside = false);
          sum = V::Splat(weights[tap]) * lanes.Load(input + source * inner + i) + sum;
        }
        lanes.Store(output + row * inner + i, sum);
      });
      if (++index < length) continue;
      index = 0;
      input += inner * axes.size;
    }
    return inside;
  }
};

}  // namespace kiln::kernels

// Quantises to any integer type, with a per-channel encoding along the middle axis.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct QuantizeAlongAxis {
  static constexpr const char* kName = "quantize_along_axis";
  Axes axes;
  Element stored;
  KILN_FIELDS(axes, stored)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, axes.Count());
    list.Table("scales", kFloatSize, axes.size);
    list.Table("zero_points", kInt32Size, axes.size);
    list.Output("output", SizeOf(stored), axes.Count());
  }
  bool IsSound() const { return axes.IsSound(); }

  void Run(const float* input, const float* scales, const int32_t* zero_points, void* output) const {
    WithIntegerType(stored, [&](auto zero) {
      using T = decltype(zero);
      ForEachElement(axes, [&](ptrdiff_t i, int index) {
        const double steps = IsNan(input[i]) ? 0 : nearbyintf(input[i] / scales[index]);
        static_cast<T*>(output)[i] = Saturate<T>(steps + zero_points[index]);
      });
    });
  }
};

}  // namespace kiln::kernels

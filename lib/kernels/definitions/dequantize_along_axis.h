// Dequantises any integer type, with a per-channel encoding along the middle axis.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct DequantizeAlongAxis {
  static constexpr const char* kName = "dequantize_along_axis";
  Axes axes;
  Element stored;
  KILN_FIELDS(axes, stored)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", SizeOf(stored), axes.Count());
    list.Table("scales", kFloatSize, axes.size);
    list.Table("zero_points", kInt32Size, axes.size);
    list.Output("output", kFloatSize, axes.Count());
  }
  bool IsSound() const { return axes.IsSound(); }

  void Run(const void* input, const float* scales, const int32_t* zero_points, float* output) const {
    WithIntegerType(stored, [&](auto zero) {
      const auto* integers = static_cast<const decltype(zero)*>(input);
      ForEachElement(axes, [&](ptrdiff_t i, int index) {
        output[i] = scales[index] * static_cast<float>(static_cast<double>(integers[i]) - zero_points[index]);
      });
    });
  }
};

}  // namespace kiln::kernels

// Softmax of uint8. The table holds exp(-difference) in Q0.31, for each difference from a line's largest byte.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/axes.h"
#include "kernels/common/fixed_point.h"

namespace kiln::kernels {

struct FixedPointSoftmax {
  static constexpr const char* kName = "fixed_point_softmax";
  Axes axes;
  Element element;  // Of the output.
  /// From Q0.31 to the output's scale. TFLite's standard scales need only the shift, and then the value is 0.
  Multiplier multiplier;
  StoredRange range;
  KILN_FIELDS(axes, element, multiplier, range)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kByteSize, axes.Count());
    list.Table("exponentials", kInt32Size, 256);
    list.Output("output", SizeOf(element), axes.Count());
  }
  bool IsSound() const {
    return axes.IsSound() && IsStoredInteger(element) && multiplier.IsSound() && multiplier.shift <= 0 &&
           range.IsSound();
  }
  static bool IsIntegerOnly() { return true; }

  void Run(const uint8_t* input, const uint32_t* exponentials, void* output) const {
    const ptrdiff_t step = axes.inner, length = step * axes.size;
    for (ptrdiff_t outer = 0; outer < axes.outer; ++outer) {
      for (ptrdiff_t first = outer * length; first < outer * length + step; ++first) {
        int largest = 0;
        for (ptrdiff_t i = first; i < first + length; i += step) largest = Most<int>(largest, input[i]);
        uint64_t sum = 0;  // In Q12.19.
        for (ptrdiff_t i = first; i < first + length; i += step) sum += (exponentials[largest - input[i]] + 2048) >> 12;

        // The sum is (1 + fraction) * 2^exponent.
        int exponent = 12;
        for (; sum >> 32 != 0; sum >>= 1) ++exponent;
        auto normal = static_cast<uint32_t>(sum);
        for (; normal >> 31 == 0 && exponent > 0; normal <<= 1) --exponent;
        const int32_t reciprocal = SaturatingLeftShift(TwoOverOnePlus(static_cast<int32_t>(normal & INT32_MAX)), 1);
        const int shift = exponent - multiplier.shift;
        for (ptrdiff_t i = first; i < first + length; i += step) {
          int32_t share =
              RoundingDoublingHighProduct(reciprocal, static_cast<int32_t>(exponentials[largest - input[i]]));
          if (multiplier.value != 0) share = RoundingDoublingHighProduct(share, multiplier.value);
          WriteInteger(output, element, i, range.Store(shift < 32 ? RoundingRightShift(share, shift) : 0));
        }
      }
    }
  }
};

}  // namespace kiln::kernels

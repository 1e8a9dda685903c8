// Requantises between uint8, int16 and int32. From uint8 to uint8, a lookup table is used instead.
#pragma once

#include <stdint.h>

#include "kernels/common/fixed_point.h"

namespace kiln::kernels {

struct FixedPointConvert {
  static constexpr const char* kName = "fixed_point_convert";
  int32_t count;
  Element from, to;
  int32_t input_zero;
  Multiplier multiplier;
  StoredRange range;
  KILN_FIELDS(count, from, to, input_zero, multiplier, range)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", SizeOf(from), count);
    list.Output("output", SizeOf(to), count);
  }
  bool IsSound() const {
    return IsStoredInteger(from) && IsStoredInteger(to) && input_zero != INT32_MIN && multiplier.IsSound() &&
           range.IsSound();
  }
  int32_t& Rows() { return count; }
  static bool IsIntegerOnly() { return true; }

  [[gnu::always_inline]] void Run(const void* input, void* output) const {
    for (int i = 0; i < count; ++i)
      WriteInteger(output, to, i,
                   range.Store(Rescale(WrappingSum(ReadInteger(input, from, i), -input_zero), multiplier)));
  }
};

}  // namespace kiln::kernels

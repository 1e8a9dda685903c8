// Quantises float to uint8 with no floating-point arithmetic. Entry q of the table is the key of the least float that
// becomes q or more, so a binary search finds the byte.
#pragma once

#include <stdint.h>

#include "kernels/common/definition.h"
#include "kernels/common/words.h"

namespace kiln::kernels {

struct QuantizeBySearch {
  static constexpr const char* kName = "quantize_by_search";
  int32_t count;
  int32_t zero_point;  // What NaN becomes.
  KILN_FIELDS(count, zero_point)

  /// Maps a float's bits to an integer key that sorts as the float does. It is its own inverse.
  [[gnu::always_inline]] static constexpr int32_t KeyOf(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, count);
    list.Table("thresholds", kInt32Size, 256);
    list.Output("output", kByteSize, count);
  }
  int32_t& Rows() { return count; }
  double Cycles() const { return 20.0 * count; }
  static bool IsIntegerOnly() { return true; }

  void Run(const void* input, const int32_t* thresholds, uint8_t* output) const {
    constexpr int32_t kInfinity = 0x7F800000;
    for (int i = 0, end = count; i < end; ++i) {
      const auto bits = static_cast<int32_t>(static_cast<const Word*>(input)[i]);
      const int32_t* found = thresholds;
#pragma GCC unroll 8
      for (int step = 7; step >= 0; --step) found += found[1 << step] <= KeyOf(bits) ? 1 << step : 0;
      output[i] = static_cast<uint8_t>((bits & INT32_MAX) > kInfinity ? zero_point : found - thresholds);
    }
  }
};

}  // namespace kiln::kernels

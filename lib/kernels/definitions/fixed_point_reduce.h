// Reduces uint8 along any axes. A sum or a mean is Rescale(the sum of input - input_zero, multiplier), where a mean's
// multiplier holds the division.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/fixed_point.h"
#include "kernels/common/reduce_params.h"

namespace kiln::kernels {

struct FixedPointReduce : ReduceParams {
  static constexpr const char* kName = "fixed_point_reduce";
  static constexpr int kMostTerms = INT32_MAX / UINT8_MAX;
  int32_t input_zero;
  Multiplier multiplier;
  StoredRange range;
  KILN_FIELDS(loops, op, input_count, output_count, input_zero, multiplier, range)

  template <class List>
  void Operands(List& list) const {
    ListOperands(list, kByteSize);
    list.Scratch(int64_t{kInt32Size} * output_count);
  }
  bool IsSound() const {
    return ReduceParams::IsSound() && op != ReduceOp::kProduct && Within(0, UINT8_MAX, input_zero) &&
           multiplier.IsSound() && range.IsOfBytes();
  }
  static bool IsIntegerOnly() { return true; }

  [[gnu::always_inline]] void Run(const uint8_t* input, uint8_t* output, int32_t* totals) const {
    const bool sums = op == ReduceOp::kSum || op == ReduceOp::kMean;
    const auto zeros = static_cast<uint32_t>(input_zero) * static_cast<uint32_t>(sums ? input_count / output_count : 1);
    for (int i = 0; i < output_count; ++i) totals[i] = op == ReduceOp::kMin ? UINT8_MAX : 0;
    for (OuterIndex at(loops); !at.done; Advance(at, loops, 1)) {
      const uint8_t* const run = input + at.offset[Loops::kA];
#pragma GCC unroll 4
      for (ptrdiff_t i = 0; i < loops.size[0]; ++i) {
        int32_t& total = totals[at.offset[Loops::kOut] + i * loops.stride[Loops::kOut][0]];
        total = sums                   ? WrappingSum(total, run[i])
                : op == ReduceOp::kMin ? Least<int32_t>(total, run[i])
                                       : Most<int32_t>(total, run[i]);
      }
    }
    for (int i = 0; i < output_count; ++i)
      output[i] = static_cast<uint8_t>(
          range.Store(Rescale(WrappingSum(totals[i], static_cast<int32_t>(0U - zeros)), multiplier)));
  }
};

}  // namespace kiln::kernels

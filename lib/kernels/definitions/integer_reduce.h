#pragma once

#include <stddef.h>

#include "kernels/common/reduce_params.h"
#include "kernels/common/typed.h"

namespace kiln::kernels {

struct IntegerReduce : ReduceParams {
  static constexpr const char* kName = "integer_reduce";
  Element element;
  KILN_FIELDS(loops, op, input_count, output_count, element)

  template <class List>
  void Operands(List& list) const {
    ListOperands(list, SizeOf(element));
  }
  static bool IsIntegerOnly() { return true; }

  void Run(const void* input, void* output) const {
    const BinaryOp combine = op == ReduceOp::kMin       ? BinaryOp::kMin
                             : op == ReduceOp::kMax     ? BinaryOp::kMax
                             : op == ReduceOp::kProduct ? BinaryOp::kMul
                                                        : BinaryOp::kAdd;
    WithIntegerType(element, [&](auto zero) {
      using T = decltype(zero);
      T* totals = static_cast<T*>(output);
      const T identity = op == ReduceOp::kMin   ? kHighest<T>
                         : op == ReduceOp::kMax ? kLowest<T>
                                                : T{op == ReduceOp::kProduct};
      for (int i = 0; i < output_count; ++i) totals[i] = identity;
      ForEachElement(loops, [&](ptrdiff_t from, ptrdiff_t, ptrdiff_t to) {
        totals[to] = ApplyToIntegers(combine, totals[to], static_cast<const T*>(input)[from]);
      });
      for (int i = 0; op == ReduceOp::kMean && i < output_count; ++i) {
        totals[i] = static_cast<T>(totals[i] / (input_count / output_count));
      }
    });
  }
};

}  // namespace kiln::kernels

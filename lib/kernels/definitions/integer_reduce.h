#pragma once

#include <cstddef>
#include <limits>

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

  void Run(const void* input, void* output) const {
    const BinaryOp combine = op == ReduceOp::kMin       ? BinaryOp::kMin
                             : op == ReduceOp::kMax     ? BinaryOp::kMax
                             : op == ReduceOp::kProduct ? BinaryOp::kMul
                                                        : BinaryOp::kAdd;
    WithIntegerType(element, [&](auto zero) {
      using T = decltype(zero);
      using Limits = std::numeric_limits<T>;
      T* totals = static_cast<T*>(output);
      const T identity = op == ReduceOp::kMin   ? Limits::max()
                         : op == ReduceOp::kMax ? Limits::lowest()
                                                : T{op == ReduceOp::kProduct};
      for (int i = 0; i < output_count; ++i) totals[i] = identity;
      ForEachElement(loops, [&](std::ptrdiff_t from, std::ptrdiff_t, std::ptrdiff_t to) {
        totals[to] = static_cast<T>(ApplyToIntegers(combine, totals[to], static_cast<const T*>(input)[from]));
      });
      for (int i = 0; op == ReduceOp::kMean && i < output_count; ++i) {
        totals[i] = static_cast<T>(totals[i] / (input_count / output_count));
      }
    });
  }
};

}  // namespace kiln::kernels

#pragma once

#include <math.h>
#include <stddef.h>

#include "kernels/common/reduce_params.h"
#include "kernels/common/typed.h"

namespace kiln::kernels {

struct Float64Reduce : ReduceParams {
  static constexpr const char* kName = "float64_reduce";
  KILN_FIELDS(loops, op, input_count, output_count)

  template <class List>
  void Operands(List& list) const {
    ListOperands(list, kDoubleSize);
  }

  void Run(const double* input, double* output) const {
    const double identity = op == ReduceOp::kMin   ? HUGE_VAL
                            : op == ReduceOp::kMax ? -HUGE_VAL
                                                   : op == ReduceOp::kProduct;
    for (int i = 0; i < output_count; ++i) output[i] = identity;
    ForEachElement(loops, [&](ptrdiff_t from, ptrdiff_t, ptrdiff_t to) {
      const double total = output[to], x = input[from];
      output[to] = op == ReduceOp::kMin       ? fmin(total, x)
                   : op == ReduceOp::kMax     ? fmax(total, x)
                   : op == ReduceOp::kProduct ? total * x
                                              : total + x;
    });
    const int count = input_count / output_count;
    for (int i = 0; op == ReduceOp::kMean && i < output_count; ++i) output[i] /= count;
  }
};

}  // namespace kiln::kernels

// [batches, rows, depth] by [batches, depth, columns].
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/definition.h"

namespace kiln::kernels {

struct Float64Matmul {
  static constexpr const char* kName = "float64_matmul";
  int32_t batches, rows, depth, columns;
  /// From one batch to the next: 0 for an operand that is shared.
  int32_t a_step, b_step;
  KILN_FIELDS(batches, rows, depth, columns, a_step, b_step)

  template <class List>
  void Operands(List& list) const {
    list.Input("a", kDoubleSize, (batches - 1.0) * a_step + 1.0 * rows * depth);
    list.Input("b", kDoubleSize, (batches - 1.0) * b_step + 1.0 * depth * columns);
    list.Output("output", kDoubleSize, batches, rows, columns);
  }
  bool IsSound() const { return AtLeast(1, batches, rows, depth, columns) && AtLeast(0, a_step, b_step); }

  void Run(const double* a, const double* b, double* output) const {
    for (ptrdiff_t batch = 0; batch < batches; ++batch) {
      for (ptrdiff_t row = 0; row < rows; ++row, output += columns) {
        for (int column = 0; column < columns; ++column) output[column] = 0;
        for (ptrdiff_t k = 0; k < depth; ++k) {
          const double factor = a[batch * a_step + row * depth + k];
          const double* line = b + batch * b_step + k * columns;
          for (int column = 0; column < columns; ++column) output[column] += factor * line[column];
        }
      }
    }
  }
};

}  // namespace kiln::kernels

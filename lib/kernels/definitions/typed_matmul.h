// [batches, rows, depth] by [batches, depth, columns], for float64 and for integers, which wrap.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct TypedMatmul {
  static constexpr const char* kName = "typed_matmul";
  int32_t batches, rows, depth, columns;
  /// From one batch to the next: 0 for an operand that is shared.
  int32_t a_step, b_step;
  Element element;
  KILN_FIELDS(batches, rows, depth, columns, a_step, b_step, element)

  template <class List>
  void Operands(List& list) const {
    list.Input("a", SizeOf(element), (batches - 1.0) * a_step + 1.0 * rows * depth);
    list.Input("b", SizeOf(element), (batches - 1.0) * b_step + 1.0 * depth * columns);
    list.Output("output", SizeOf(element), batches, rows, columns);
  }
  bool IsSound() const { return AtLeast(1, batches, rows, depth, columns) && AtLeast(0, a_step, b_step); }
  bool IsIntegerOnly() const { return !IsFloat(element); }

  [[gnu::always_inline]] void Run(const void* a, const void* b, void* output) const {
    WithWrappingType(element, [&](auto zero) {
      using T = decltype(zero);
      Multiply(static_cast<const T*>(a), static_cast<const T*>(b), static_cast<T*>(output));
    });
  }

  template <class T>
  void Multiply(const T* a, const T* b, T* output) const {
    using Wrapping = typename Choose<kIsFloat<T>, T, uint64_t>::Type;
    for (ptrdiff_t batch = 0; batch < batches; ++batch) {
      for (ptrdiff_t row = 0; row < rows; ++row, output += columns) {
        for (int column = 0; column < columns; ++column) output[column] = 0;
        for (ptrdiff_t k = 0; k < depth; ++k) {
          const auto factor = static_cast<Wrapping>(a[batch * a_step + row * depth + k]);
          const T* line = b + batch * b_step + k * columns;
          for (int column = 0; column < columns; ++column)
            output[column] = static_cast<T>(output[column] + factor * line[column]);
        }
      }
    }
  }
};

}  // namespace kiln::kernels

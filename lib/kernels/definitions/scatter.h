// Copies a table, and scatters updates to the rows that `targets` gives. A negative target skips its update.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct Scatter {
  static constexpr const char* kName = "scatter";
  static constexpr const char* kFailure = "an index is outside its axis";
  int32_t rows, width, count;
  bool combines;
  BinaryOp op;
  Element element;
  KILN_FIELDS(rows, width, count, combines, op, element)

  template <class List>
  void Operands(List& list) const {
    list.Input("table", SizeOf(element), rows, width);
    list.Table("targets", kInt64Size, count);
    list.Table("updates", SizeOf(element), count, width);
    list.Output("output", SizeOf(element), rows, width);
  }
  bool IsSound() const {
    return AtLeast(1, rows, width, count) &&
           (op == BinaryOp::kAdd || op == BinaryOp::kMul || op == BinaryOp::kMin || op == BinaryOp::kMax);
  }
  bool IsIntegerOnly() const { return !combines || !IsFloat(element); }

  bool Run(const uint8_t* table, const int64_t* targets, const uint8_t* updates, uint8_t* output) const {
    const ptrdiff_t row_bytes = ptrdiff_t{width} * SizeOf(element);
    memcpy(output, table, rows * row_bytes);
    for (int i = 0; i < count; ++i, updates += row_bytes) {
      if (targets[i] >= rows) return false;
      if (targets[i] < 0) continue;
      uint8_t* const row = output + targets[i] * row_bytes;
      if (combines) {
        Combine(updates, row);
      } else {
        memcpy(row, updates, row_bytes);
      }
    }
    return true;
  }

  void Combine(const void* update, void* row) const {
    WithType(element, [&](auto zero) {
      using T = decltype(zero);
      for (int i = 0; i < width; ++i) {
        T& a = static_cast<T*>(row)[i];
        const T b = static_cast<const T*>(update)[i];
        if constexpr (kIsFloat<T>) {
          a = op == BinaryOp::kAdd || IsNan(b) ? a + b
              : op == BinaryOp::kMul           ? a * b
              : op == BinaryOp::kMin           ? Least(a, b)
                                               : Most(a, b);
        } else {
          a = ApplyToIntegers(op, a, b);
        }
      }
    });
  }
};

}  // namespace kiln::kernels

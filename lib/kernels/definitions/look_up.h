// A lookup table: any function from a byte to a byte.
#pragma once

#include <stdint.h>

#include "kernels/common/definition.h"

namespace kiln::kernels {

struct LookUp {
  static constexpr const char* kName = "look_up";
  static constexpr bool kInPlace = true;
  int32_t count;
  KILN_FIELDS(count)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kByteSize, count);
    list.Table("table", kByteSize, 256);
    list.Output("output", kByteSize, count);
  }
  int32_t& Rows() { return count; }
  double Cycles() const { return kCyclesPerElement * count; }
  static bool IsIntegerOnly() { return true; }

  void Run(const uint8_t* input, const uint8_t* table, uint8_t* output) const {
    for (int i = 0, end = count; i < end; ++i) output[i] = table[input[i]];
  }
};

}  // namespace kiln::kernels

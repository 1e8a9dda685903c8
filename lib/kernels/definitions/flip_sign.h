// Between int8 and the uint8 that is 128 more.
#pragma once

#include <cstdint>

#include "kernels/common/definition.h"

namespace kiln::kernels {

struct FlipSign {
  static constexpr const char* kName = "flip_sign";
  static constexpr bool kInPlace = true;
  int32_t count;
  KILN_FIELDS(count)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kByteSize, count);
    list.Output("output", kByteSize, count);
  }
  int32_t& Rows() { return count; }
  double Cycles() const { return kCyclesPerElement * count; }

  template <class V>
  void Run(const uint8_t* input, uint8_t* output) const {
    for (int i = 0, end = count; i < end; ++i) output[i] = input[i] ^ 0x80;
  }
};

}  // namespace kiln::kernels

// Converts between int8 and the uint8 that is 128 more, by flipping the top bit.
#pragma once

#include <stdint.h>

#include "kernels/common/definition.h"
#include "kernels/common/words.h"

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
  static bool IsIntegerOnly() { return true; }

  void Run(const uint8_t* input, uint8_t* output) const {
    const int words = IsWordAligned(input, output) ? count / 4 : 0;
    for (int i = 0; i < words; ++i)
      reinterpret_cast<Word*>(output)[i] = reinterpret_cast<const Word*>(input)[i] ^ 0x80808080U;
    for (int i = 4 * words, end = count; i < end; ++i) output[i] = input[i] ^ 0x80;
  }
};

}  // namespace kiln::kernels

#pragma once

#include <stdint.h>

#include "kernels/common/binary.h"

namespace kiln::kernels {

struct QuantizedBinary : BinaryParams {
  static constexpr const char* kName = "quantized_binary";
  ByteEncoding from[2], to;
  KILN_FIELDS(loops, op, clamp, from, to)

  template <class List>
  void Operands(List& list) const {
    loops.ListOperands(list, kByteSize, kByteSize);
  }
  bool IsSound() const { return BinaryParams::IsSound() && AreOfUInt8(from[0], from[1], to); }

  template <class V>
  void Run(const uint8_t* a, const uint8_t* b, uint8_t* output) const {
    const ByteStorage<V> storage[] = {ByteStorage<V>(from[0]), ByteStorage<V>(from[1]), ByteStorage<V>(to)};
    BinaryIn<V>(storage, *this, a, b, output);
  }
};

}  // namespace kiln::kernels

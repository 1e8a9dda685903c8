// Dequantises uint8 with a per-tensor encoding.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/vector.h"

namespace kiln::kernels {

struct Dequantize {
  static constexpr const char* kName = "dequantize";
  int32_t count;
  ByteEncoding encoding;
  KILN_FIELDS(count, encoding)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kByteSize, count);
    list.Output("output", kFloatSize, count);
  }
  bool IsSound() const { return AreOfUInt8(encoding); }
  int32_t& Rows() { return count; }
  double Cycles() const { return kCyclesPerElement * count; }

  template <class V>
  void Run(const uint8_t* input, float* output) const {
    const ByteStorage<V> storage(encoding);
    ForEachVector<V>(count, [&](ptrdiff_t i, auto lanes) { lanes.Store(output + i, storage.Load(input + i, lanes)); });
  }
};

}  // namespace kiln::kernels

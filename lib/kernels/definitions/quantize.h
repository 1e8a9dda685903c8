// Quantises to uint8 with a per-tensor encoding.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/vector.h"

namespace kiln::kernels {

struct Quantize {
  static constexpr const char* kName = "quantize";
  int32_t count;
  ByteEncoding encoding;
  KILN_FIELDS(count, encoding)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, count);
    list.Output("output", kByteSize, count);
  }
  bool IsSound() const { return AreOfUInt8(encoding); }
  int32_t& Rows() { return count; }
  double Cycles() const { return kCyclesPerElement * count; }

  template <class V>
  void Run(const float* input, uint8_t* output) const {
    const ByteStorage<V> storage(encoding);
    ForEachVector<V>(count, [&](ptrdiff_t i, auto lanes) { storage.Store(output + i, lanes.Load(input + i), lanes); });
  }
};

}  // namespace kiln::kernels

#pragma once

#include <stddef.h>

#include "kernels/common/dynamic_range.h"

namespace kiln::kernels {

/// Dynamic fake quantisation: quantises each row of floats with an encoding of its own, and dequantises it again.
struct DynamicQuantize {
  static constexpr const char* kName = "dynamic_quantize";
  static constexpr bool kInPlace = true;
  int32_t rows, length;
  KILN_FIELDS(rows, length)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, rows, length);
    list.Output("output", kFloatSize, rows, length);
  }

  template <class V>
  void Run(const float* input, float* output) const {
    for (int row = 0; row < rows; ++row, input += length, output += length) {
      const ByteStorage<V> storage(EncodingOf<V>(input, length));
      ForEachVector<V>(length, [&](ptrdiff_t i, auto lanes) {
        uint8_t bytes[V::kLanes];
        storage.Store(bytes, lanes.Load(input + i), AllLanes<V>());
        lanes.Store(output + i, storage.Load(bytes, AllLanes<V>()));
      });
    }
  }
};

}  // namespace kiln::kernels

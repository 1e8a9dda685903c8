#pragma once

#include <stdint.h>

#include "kernels/common/pool.h"

namespace kiln::kernels {

struct QuantizedPool : PoolParams {
  static constexpr const char* kName = "quantized_pool";
  ByteEncoding from, to;
  KILN_FIELDS(window, channels, mean, from, to)

  template <class List>
  void Operands(List& list) const {
    ListMaps(list, kByteSize);
  }
  bool IsSound() const { return PoolParams::IsSound() && AreOfUInt8(from, to); }

  template <class V>
  void Run(const uint8_t* input, uint8_t* output, Region region) const {
    PoolImages<V>(ByteStorage<V>(from), ByteStorage<V>(to), *this, input, output, region.rows);
  }
};

}  // namespace kiln::kernels

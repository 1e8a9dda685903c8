#pragma once

#include "kernels/common/pool.h"

namespace kiln::kernels {

struct Pool : PoolParams {
  static constexpr const char* kName = "pool";
  KILN_FIELDS(window, channels, mean)

  template <class List>
  void Operands(List& list) const {
    ListMaps(list, kFloatSize);
  }

  template <class V>
  void Run(const float* input, float* output, Region region) const {
    PoolImages<V>(FloatStorage<V>(), FloatStorage<V>(), *this, input, output, region.rows);
  }
};

}  // namespace kiln::kernels

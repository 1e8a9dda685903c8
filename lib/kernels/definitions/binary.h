#pragma once

#include "kernels/common/binary.h"

namespace kiln::kernels {

struct Binary : BinaryParams {
  static constexpr const char* kName = "binary";
  KILN_FIELDS(loops, op, clamp)

  template <class List>
  void Operands(List& list) const {
    loops.ListOperands(list, kFloatSize, kFloatSize);
  }

  template <class V>
  void Run(const float* a, const float* b, float* output) const {
    const FloatStorage<V> storage[3] = {};
    BinaryIn<V>(storage, *this, a, b, output);
  }
};

}  // namespace kiln::kernels

// Every kernel is a template over a vector type V, so the loops are written once for all instruction sets. V also puts
// its name in each symbol; otherwise the linker could pick an AVX2 copy of a function for the portable path. For the
// same reason kernels call no inline function of the standard library.
//
// V has kLanes floats, + - * /, and:
//   Splat(x), Load(p), Store(p), LoadFirst(p, n), StoreFirst(p, n)   The last two touch only n < kLanes floats.
//   MulAdd(a, b, c)   a * b + c, fused or not
//   Min(a, b), Max(a, b)   b if either is NaN
//   IfNan(a, b)   a where that is NaN, and b elsewhere
//   kTileRows   the pixels of a convolution tile, such that a panel of sums for each stays in registers
#pragma once

#include <cstddef>

#include "kernels/params.h"

namespace kiln::kernels {

template <class V>
struct AllLanes {
  V Load(const float* from) const { return V::Load(from); }
  void Store(float* to, V value) const { value.Store(to); }
};

template <class V>
struct FirstLanes {
  int count;
  V Load(const float* from) const { return V::LoadFirst(from, count); }
  void Store(float* to, V value) const { value.StoreFirst(to, count); }
};

/// Calls body(index, lanes) to cover `count` floats. Loads and stores through `lanes` never pass the end.
template <class V, class Body>
void ForEachVector(std::ptrdiff_t count, const Body& body) {
  std::ptrdiff_t i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) body(i, AllLanes<V>{});
  if (i < count) body(i, FirstLanes<V>{static_cast<int>(count - i)});
}

/// NaN passes through.
template <class V>
struct Clamper {
  explicit Clamper(Bounds bounds) : min(V::Splat(bounds.min)), max(V::Splat(bounds.max)) {}
  V operator()(V x) const { return V::Min(max, V::Max(min, x)); }
  V min, max;
};

/// Calls body(a, b, out) with the operands' offsets, for each index of the loops from `first_loop` outwards.
template <class V, class Body>
void ForEachOuterIndex(const Loops& loops, int first_loop, const Body& body) {
  int32_t index[kMaxLoops] = {};
  std::ptrdiff_t at[Loops::kOperands] = {loops.first[0], loops.first[1], loops.first[2]};
  for (int loop = first_loop; loop < kMaxLoops;) {
    body(at[Loops::kA], at[Loops::kB], at[Loops::kOut]);
    for (loop = first_loop; loop < kMaxLoops; ++loop) {
      const bool wraps = ++index[loop] == loops.size[loop];
      const std::ptrdiff_t steps = wraps ? 1 - loops.size[loop] : 1;
      for (int operand = 0; operand < Loops::kOperands; ++operand) at[operand] += steps * loops.stride[operand][loop];
      if (!wraps) break;
      index[loop] = 0;
    }
  }
}

}  // namespace kiln::kernels

// Every kernel is a template over a vector type V, so the loops are written once for all instruction sets. V also puts
// its name in each symbol; otherwise the linker could pick an AVX2 copy of a function for the portable path. For the
// same reason kernels call no inline function of the standard library.
//
// V has kLanes floats, + - * /, and:
//   Splat(x), Load(p), Store(p), LoadFirst(p, n), StoreFirst(p, n)   The last two touch only n < kLanes floats.
//   MulAdd(a, b, c)   a * b + c, fused or not
//   Min(a, b), Max(a, b)   b if either is NaN
//   IfNan(a, b)   a where that is NaN, and b elsewhere
//   IfNegative(a, b, c)   b where a < 0, and c elsewhere
//   Round(a)   to int32 lanes, halves to even
//   kTileRows   the pixels of a convolution tile, such that a panel of sums for each stays in registers
//
// V::Ints has kLanes int32, + - *, and:
//   Splat(x), LoadBytes(p, flip), StoreBytes(p, flip)   kLanes bytes, each exclusive-ored with `flip`. Stores saturate.
//   ToFloats()
//   LoadPairs(p, zero_point)   2 * kLanes bytes less the zero point, in a form that only DotAdd reads
//   DotAdd(x, pairs, sum)   sum + x[0] * first of the pair + x[1] * second
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/params.h"

namespace kiln::kernels {

template <class V>
struct AllLanes {
  V Load(const float* from) const { return V::Load(from); }
  void Store(float* to, V value) const { value.Store(to); }
  typename V::Ints LoadBytes(const uint8_t* from, int flip) const { return V::Ints::LoadBytes(from, flip); }
  void StoreBytes(uint8_t* to, typename V::Ints value, int flip) const { value.StoreBytes(to, flip); }
};

template <class V>
struct FirstLanes {
  int count;
  V Load(const float* from) const { return V::LoadFirst(from, count); }
  void Store(float* to, V value) const { value.StoreFirst(to, count); }
  typename V::Ints LoadBytes(const uint8_t* from, int flip) const {
    uint8_t bytes[V::kLanes] = {};
    std::memcpy(bytes, from, count);
    return V::Ints::LoadBytes(bytes, flip);
  }
  void StoreBytes(uint8_t* to, typename V::Ints value, int flip) const {
    uint8_t bytes[V::kLanes];
    value.StoreBytes(bytes, flip);
    std::memcpy(to, bytes, count);
  }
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

/// How a kernel that works on real values reaches a tensor of floats.
template <class V>
struct FloatStorage {
  template <class Lanes>
  V Load(const float* from, Lanes lanes) const {
    return lanes.Load(from);
  }
  V Splat(const float* from) const { return V::Splat(*from); }
  template <class Lanes>
  void Store(float* to, V value, Lanes lanes) const {
    lanes.Store(to, value);
  }
};

/// The same for a quantised tensor. NaN is stored as the zero point.
template <class V>
struct ByteStorage {
  explicit ByteStorage(ByteEncoding encoding)
      : scale(V::Splat(encoding.scale)), zero_point(V::Ints::Splat(encoding.zero_point)), flip(encoding.flip) {}

  template <class Lanes>
  V Load(const uint8_t* from, Lanes lanes) const {
    return (lanes.LoadBytes(from, flip) - zero_point).ToFloats() * scale;
  }
  V Splat(const uint8_t* from) const { return (V::Ints::Splat(*from ^ flip) - zero_point).ToFloats() * scale; }
  template <class Lanes>
  void Store(uint8_t* to, V value, Lanes lanes) const {
    StoreSteps(to, value / scale, lanes);
  }
  template <class Lanes>
  void StoreSteps(uint8_t* to, V steps, Lanes lanes) const {
    const V zero = V::Splat(0);
    const V bounded = V::Min(V::Max(steps, zero), V::Splat(256)) + V::Max(V::Min(steps, zero), V::Splat(-256));
    lanes.StoreBytes(to, V::Round(bounded) + zero_point, flip);
  }

  V scale;
  typename V::Ints zero_point;
  int flip;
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

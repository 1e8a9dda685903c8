// A vectorised kernel is a template over a vector type V, so the loops are written once for all instruction sets. V
// also puts its name in each symbol; otherwise the linker could pick an AVX2 copy of a function for the portable path.
// For the same reason its Run calls no inline function of the standard library, and its other helpers are static.
//
// V has kLanes floats, + - * /, and:
//   Splat(x), Load(p), Store(p)
//   LoadFirst(p, n), StoreFirst(p, n)   Touch only n <= kLanes elements. The other lanes load as zero.
//   MulAdd(a, b, c)   a * b + c, fused or not
//   Min(a, b), Max(a, b)   b if either is NaN
//   IfNan(a, b)   a where that is NaN, and b elsewhere
//   IfNegative(a, b, c)   b where a < 0, and c elsewhere
//   Round(a)   to int32 lanes, halves to even
//   ToExponent(a)   the bits of a, shifted left by 23
//   Evens(a, b), Odds(a, b)   those lanes of a, then those of b
//   CopyBytes(to, from, n), SumBytes(p, n, rows, row_step)   n is positive
//   kTileRows, kTileVectors   the register tile of float accumulators, in pixels and vectors
//   kDotRows, kDotVectors   the same for int32 accumulators
//   Half   a narrower type that is faster for the last few channels, or V itself
//
// V::Ints has kLanes int32, + - * that wrap, and:
//   Splat(x), Load(p), ToFloats()
//   LoadBytes(p), LoadFirstBytes(p, n), StoreBytes(p), StoreFirstBytes(p, n)   Stored lanes must be in [0, 255].
//   LoadWeights(p)   four int8 for each lane, and
//   SplatInputs(p)   four uint8, each less kInputOffset, in forms that only Dot reads
//   LoadTriples(a, b, c, n)   inputs whose lane i < n holds a[i], b[i], c[i] and any fourth byte
//   Dot(inputs, weights, sum)   sum + the four products, exactly
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/definition.h"

// NOLINTBEGIN(readability-redundant-typename): generated source is C++17, which needs it.
namespace kiln::kernels {

template <class V>
struct AllLanes {
  static constexpr int count = V::kLanes;  // NOLINT(readability-identifier-naming): as in FirstLanes.
  V Load(const float* from) const { return V::Load(from); }
  void Store(float* to, V value) const { value.Store(to); }
  typename V::Ints Load(const uint8_t* from) const { return V::Ints::LoadBytes(from); }
  void Store(uint8_t* to, typename V::Ints value) const { value.StoreBytes(to); }
  V Keep(V value, V /*elsewhere*/) const { return value; }
};

template <class V>
struct FirstLanes {
  int count;
  V Load(const float* from) const { return V::LoadFirst(from, count); }
  void Store(float* to, V value) const { value.StoreFirst(to, count); }
  typename V::Ints Load(const uint8_t* from) const { return V::Ints::LoadFirstBytes(from, count); }
  void Store(uint8_t* to, typename V::Ints value) const { value.StoreFirstBytes(to, count); }
  V Keep(V value, V elsewhere) const {
    static constexpr float kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return V::IfNegative(V::Load(kIndices) - V::Splat(static_cast<float>(count)), value, elsewhere);
  }
};

/// Calls body(index, lanes) to cover `count` elements. Loads and stores through `lanes` never pass the end.
template <class V, class Body>
[[gnu::always_inline]] inline void ForEachVector(ptrdiff_t count, const Body& body) {
  ptrdiff_t i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) body(i, AllLanes<V>{});
  if (i < count) body(i, FirstLanes<V>{static_cast<int>(count - i)});
}

/// Blocked summation: reduces part(first, count) over `size` terms, `block` at a time. A float accumulator that takes
/// thousands of terms loses precision, so they are nested, with 256 terms in the inner one.
template <class V, class Combine, class Part>
[[gnu::always_inline]] inline V TotalInBlocks(ptrdiff_t size, ptrdiff_t block, V identity, const Combine& combine,
                                              const Part& part) {
  V outer = identity, inner = identity;
  for (ptrdiff_t first = 0, blocks = 1; first < size; first += block, ++blocks) {
    inner = combine(part(first, size - first < block ? size - first : block), inner);
    if (blocks % 256 != 0) continue;
    outer = combine(inner, outer);
    inner = identity;
  }
  return combine(inner, outer);
}

// For what a function marked `flatten` reaches indirectly, and for calls there. GCC flattens all the way down, except
// through a function that is `always_inline`. Clang flattens only one level.
#if defined(__clang__) && __clang_major__ >= 15 && defined(__OPTIMIZE__)
#define KILN_FLATTENED [[clang::always_inline]]
#else
#define KILN_FLATTENED
#endif

/// Calls body(index) for each index below kCount, fully unrolled, so that each index is a constant.
template <int kCount, class Body>
KILN_FLATTENED void Unrolled(const Body& body) {
  if constexpr (kCount > 0) {
    Unrolled<kCount - 1>(body);
    KILN_FLATTENED body(kCount - 1);
  }
}

/// Calls body(sum, row, vector). Both loops must unroll for the accumulators to stay in registers.
template <class Sum, int kRows, int kVectors, class Body>
KILN_FLATTENED void ForEachSum(Sum (&sums)[kRows][kVectors], const Body& body) {
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) KILN_FLATTENED body(sums[r][v], r, v);
  }
}

/// NaN passes through.
template <class V>
struct Clamper {
  explicit Clamper(Bounds bounds) : min(V::Splat(bounds.min)), max(V::Splat(bounds.max)) {}
  V operator()(V x) const { return V::Min(max, V::Max(min, x)); }
  V min, max;
};

/// Loads and stores for a kernel that computes in float, on a tensor of floats.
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

/// The same on a quantised tensor: loads dequantise and stores quantise. NaN is stored as the zero point.
template <class V>
struct ByteStorage {
  explicit ByteStorage(ByteEncoding encoding)
      : scale(V::Splat(encoding.scale)),
        zero_point(V::Ints::Splat(encoding.zero_point)),
        saturate({static_cast<float>(-encoding.zero_point), static_cast<float>(UINT8_MAX - encoding.zero_point)}) {}

  template <class Lanes>
  V Load(const uint8_t* from, Lanes lanes) const {
    return (lanes.Load(from) - zero_point).ToFloats() * scale;
  }
  V Splat(const uint8_t* from) const { return (V::Ints::Splat(*from) - zero_point).ToFloats() * scale; }
  template <class Lanes>
  void Store(uint8_t* to, V value, Lanes lanes) const {
    const V steps = saturate(value / scale);
    const V zero = V::Splat(0);
    lanes.Store(to, V::Round(V::Max(steps, zero) + V::Min(steps, zero)) + zero_point);
  }

  V scale;
  typename V::Ints zero_point;
  Clamper<V> saturate;
};

}  // namespace kiln::kernels
// NOLINTEND(readability-redundant-typename)

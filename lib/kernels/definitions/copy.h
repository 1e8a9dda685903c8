// One strided copy serves transpose, slice, concat and pad.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/codes.h"
#include "kernels/common/loops.h"
#include "kernels/common/vector.h"

namespace kiln::kernels {

// Planar to interleaved colours. With kPlanes known, compilers turn this into shuffles.
template <class V, class T, int kPlanes>
void Interleave(const T* __restrict input, ptrdiff_t plane, ptrdiff_t count, T* __restrict output) {
  for (ptrdiff_t i = 0; i < count; ++i) {
    for (int p = 0; p < kPlanes; ++p) output[i * kPlanes + p] = input[p * plane + i];
  }
}

template <class V>
void CopyEveryOther(const float* input, ptrdiff_t count, float* output) {
  ForEachVector<V>(count, [&](ptrdiff_t i, auto lanes) {
    const int span = 2 * lanes.count - 1;
    const int low = Least(span, V::kLanes);
    lanes.Store(output + i, V::Evens(V::LoadFirst(input + 2 * i, low), V::LoadFirst(input + 2 * i + low, span - low)));
  });
}

/// T is any type of the elements' size.
template <class V, class T>
void CopyElements(const Loops& loops, const T* input, T* output) {
  const ptrdiff_t columns = loops.size[0];
  const ptrdiff_t rows = loops.size[1];
  const ptrdiff_t from_column = loops.stride[Loops::kA][0], from_row = loops.stride[Loops::kA][1];
  const ptrdiff_t to_column = loops.stride[Loops::kOut][0], to_row = loops.stride[Loops::kOut][1];
  const auto each_run = [&](const auto& copy) {
    ForEachRun<V>(loops, [&](ptrdiff_t from, ptrdiff_t, ptrdiff_t to) { copy(input + from, output + to); });
  };
  if (to_column == 1 && from_column == 1) {
    return each_run([&](const T* from, T* to) {
      V::CopyBytes(reinterpret_cast<uint8_t*>(to), reinterpret_cast<const uint8_t*>(from), columns * sizeof(T));
    });
  }
  if (to_column == 1 && from_column == 0) {
    return each_run([&](const T* from, T* to) {
      const T value = *from;
      for (ptrdiff_t i = 0; i < columns; ++i) to[i] = value;
    });
  }
  if constexpr (sizeof(T) == sizeof(float)) {
    if (to_column == 1 && from_column == 2) {
      return each_run([&](const T* from, T* to) {
        CopyEveryOther<V>(reinterpret_cast<const float*>(from), columns, reinterpret_cast<float*>(to));
      });
    }
  }
  ForEachOuterIndex<V>(loops, 2, [&](ptrdiff_t from, ptrdiff_t, ptrdiff_t to) {
    if (from_column == 1 && to_row == 1 && to_column == rows) {
      if (rows == 2) return Interleave<V, T, 2>(input + from, from_row, columns, output + to);
      if (rows == 3) return Interleave<V, T, 3>(input + from, from_row, columns, output + to);
    }
    // Cache blocking: a transpose touches a new cache line with every element, and in strips the next row reuses those.
    constexpr ptrdiff_t kStrip = 128;
    for (ptrdiff_t begin = 0; begin < columns; begin += kStrip) {
      const ptrdiff_t count = Least(columns - begin, kStrip);
      for (ptrdiff_t row = 0; row < rows; ++row) {
        const T* in = input + from + row * from_row + begin * from_column;
        T* out = output + to + row * to_row + begin * to_column;
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < count; ++i) out[i * to_column] = in[i * from_column];
      }
    }
  });
}

struct Copy {
  static constexpr const char* kName = "copy";
  Loops loops;  // From kA to kOut.
  int32_t element_bytes;
  KILN_FIELDS(loops, element_bytes)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", element_bytes, loops.Extent(Loops::kA));
    list.Output("output", element_bytes, loops.Extent(Loops::kOut));
  }
  bool IsSound() const { return IsElementSize(element_bytes) && loops.IsSound(); }
  Loops& Rows() { return loops; }
  double Cycles() const { return kCyclesPerElement * loops.Iterations(); }
  static bool IsIntegerOnly() { return true; }

  template <class V>
  void Run(const void* input, void* output) const {
    const auto as = [&](auto element) {
      using T = decltype(element);
      CopyElements<V>(loops, static_cast<const T*>(input), static_cast<T*>(output));
    };
    if (element_bytes == 1) return as(uint8_t{});
    if (element_bytes == 2) return as(uint16_t{});
    if (element_bytes == 4) return as(uint32_t{});
    as(uint64_t{});
  }
};

}  // namespace kiln::kernels

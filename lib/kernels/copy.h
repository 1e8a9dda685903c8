// One strided copy serves transpose, slice, concat and pad.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/vector.h"

namespace kiln::kernels {

template <class V, int kBytes>
void CopyElements(const Loops& loops, const uint8_t* input, uint8_t* output) {
  const std::ptrdiff_t columns = loops.size[0];
  const std::ptrdiff_t rows = loops.size[1];
  const std::ptrdiff_t from_column = std::ptrdiff_t{loops.stride[Loops::kA][0]} * kBytes;
  const std::ptrdiff_t from_row = std::ptrdiff_t{loops.stride[Loops::kA][1]} * kBytes;
  const std::ptrdiff_t to_column = std::ptrdiff_t{loops.stride[Loops::kOut][0]} * kBytes;
  const std::ptrdiff_t to_row = std::ptrdiff_t{loops.stride[Loops::kOut][1]} * kBytes;
  const bool contiguous = from_column == kBytes && to_column == kBytes;
  // A transpose touches a new cache line with every element. In strips, the next row finds those lines still there.
  const std::ptrdiff_t strip = contiguous ? columns : 128;

  ForEachOuterIndex<V>(loops, 2, [&](std::ptrdiff_t from, std::ptrdiff_t, std::ptrdiff_t to) {
    for (std::ptrdiff_t begin = 0; begin < columns; begin += strip) {
      const std::ptrdiff_t count = columns - begin < strip ? columns - begin : strip;
      for (std::ptrdiff_t row = 0; row < rows; ++row) {
        const uint8_t* in = input + from * kBytes + row * from_row + begin * from_column;
        uint8_t* out = output + to * kBytes + row * to_row + begin * to_column;
        if (contiguous) {
          std::memcpy(out, in, count * kBytes);
        } else {
#pragma GCC unroll 4
          for (std::ptrdiff_t i = 0; i < count; ++i) std::memcpy(out + i * to_column, in + i * from_column, kBytes);
        }
      }
    }
  });
}

template <class V>
void Copy(const CopyParams& params, const uint8_t* input, uint8_t* output) {
  if (params.element_bytes == 1) return CopyElements<V, 1>(params.loops, input, output);
  if (params.element_bytes == 2) return CopyElements<V, 2>(params.loops, input, output);
  if (params.element_bytes == 4) return CopyElements<V, 4>(params.loops, input, output);
  CopyElements<V, 8>(params.loops, input, output);
}

}  // namespace kiln::kernels

// What vector types without masked loads and stores share.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace kiln::kernels {

/// V only makes the symbols distinct for each instruction set (see vector.h).
template <class V>
struct PlainBytes {  // NOLINT(bugprone-crtp-constructor-accessibility): vector types are aggregates.
  /// Runs are mostly too short to be worth a call, so this moves two pieces of known size that may overlap.
  static void CopyBytes(uint8_t* to, const uint8_t* from, ptrdiff_t count) {
    const auto ends = [&](ptrdiff_t piece) {
      memcpy(to, from, piece);
      memcpy(to + count - piece, from + count - piece, piece);
    };
    if (count > 64) return static_cast<void>(memcpy(to, from, count));
    if (count >= 32) return ends(32);
    if (count >= 16) return ends(16);
    if (count >= 8) return ends(8);
    if (count >= 4) return ends(4);
    if (count >= 2) return ends(2);
    if (count == 1) *to = *from;
  }

  static int32_t SumBytes(const uint8_t* from, ptrdiff_t count, int rows, ptrdiff_t row_step) {
    int32_t sum = 0;
    for (ptrdiff_t row = 0; row < rows; ++row) {
      for (ptrdiff_t i = 0; i < count; ++i) sum += from[row * row_step + i];
    }
    return sum;
  }

  /// Up to eight bytes, lowest first.
  static uint64_t ReadFirst(const uint8_t* from, int count) {
    uint64_t bytes = 0;
    if (count == 8) return memcpy(&bytes, from, 8), bytes;
    for (int i = count; i-- > 0;) bytes = bytes << 8 | from[i];
    return bytes;
  }
  static void WriteFirst(uint8_t* to, uint64_t bytes, int count) {
    if (count == 8) return static_cast<void>(memcpy(to, &bytes, 8));
    for (int i = 0; i < count; ++i, bytes >>= 8) to[i] = static_cast<uint8_t>(bytes);
  }
};

}  // namespace kiln::kernels

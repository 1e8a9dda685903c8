// What vector types without masked loads and stores share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace kiln::kernels {

/// V only names the symbols.
template <class V>
struct PlainBytes {  // NOLINT(bugprone-crtp-constructor-accessibility): vector types are aggregates.
  /// Runs are mostly too short to be worth a call, so this moves two pieces of known size that may overlap.
  static void CopyBytes(uint8_t* to, const uint8_t* from, std::ptrdiff_t count) {
    const auto ends = [&](std::ptrdiff_t piece) {
      std::memcpy(to, from, piece);
      std::memcpy(to + count - piece, from + count - piece, piece);
    };
    if (count > 64) return static_cast<void>(std::memcpy(to, from, count));
    if (count >= 32) return ends(32);
    if (count >= 16) return ends(16);
    if (count >= 8) return ends(8);
    if (count >= 4) return ends(4);
    if (count >= 2) return ends(2);
    if (count == 1) *to = *from;
  }

  static int32_t SumBytes(const uint8_t* from, std::ptrdiff_t count, int rows, std::ptrdiff_t row_step) {
    int32_t sum = 0;
    for (std::ptrdiff_t row = 0; row < rows; ++row) {
      for (std::ptrdiff_t i = 0; i < count; ++i) sum += from[row * row_step + i];
    }
    return sum;
  }

  /// Up to eight bytes, lowest first.
  static uint64_t ReadFirst(const uint8_t* from, int count) {
    uint64_t bytes = 0;
    if (count == 8) return std::memcpy(&bytes, from, 8), bytes;
    for (int i = count; i-- > 0;) bytes = bytes << 8 | from[i];
    return bytes;
  }
  static void WriteFirst(uint8_t* to, uint64_t bytes, int count) {
    if (count == 8) return static_cast<void>(std::memcpy(to, &bytes, 8));
    for (int i = 0; i < count; ++i, bytes >>= 8) to[i] = static_cast<uint8_t>(bytes);
  }
};

}  // namespace kiln::kernels

// Moves bytes a word at a time where they are aligned. A microcontroller's C library often moves them one by one, and
// some cores fault on a word that is not aligned.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace kiln::kernels {

using Word [[gnu::may_alias]] = uint32_t;

[[gnu::always_inline]] static inline bool IsWordAligned(const void* a, const void* b = nullptr) {
  return ((reinterpret_cast<uintptr_t>(a) | reinterpret_cast<uintptr_t>(b)) & 3) == 0;
}

/// Hides a value from the optimiser, and keeps the work on it in program order. That stops a loop from becoming a call
/// of memset, and stops the scheduler from starting more products than there are registers for.
[[gnu::always_inline]] static inline void OptimizerBarrier([[maybe_unused]] uint32_t& value) {
#if defined(__GNUC__) && (defined(__arm__) || defined(__riscv))
  __asm__ volatile("" : "+r"(value));
#endif
}

/// In all of these, `count` is in bytes. Copies go forwards.
[[gnu::always_inline]] static inline void CopyWords(uint8_t* to, const uint8_t* from, ptrdiff_t count) {
  auto* target = reinterpret_cast<Word*>(to);
  const auto* source = reinterpret_cast<const Word*>(from);
  for (const Word* const end = source + count / 16 * 4; source != end; source += 4, target += 4) {
    target[0] = source[0], target[1] = source[1], target[2] = source[2], target[3] = source[3];
  }
  for (const Word* const end = source + count % 16 / 4; source != end;) *target++ = *source++;
}

[[gnu::always_inline]] static inline void CopyForwards(uint8_t* to, const uint8_t* from, ptrdiff_t count) {
  const ptrdiff_t words = IsWordAligned(to, from) ? count / 4 * 4 : 0;
  CopyWords(to, from, words);
  for (ptrdiff_t i = words; i < count; ++i) to[i] = from[i];
}

[[gnu::always_inline]] static inline void FillWords(uint8_t* to, int32_t byte, ptrdiff_t count) {
  uint32_t word = static_cast<uint32_t>(byte) * 0x01010101U;
  for (Word *target = reinterpret_cast<Word*>(to), *const end = target + count / 4; target != end;
       OptimizerBarrier(word))
    *target++ = word;
}

[[gnu::always_inline]] static inline void FillBytes(uint8_t* to, int32_t byte, ptrdiff_t count) {
  auto word = static_cast<uint32_t>(byte);
  for (const uint8_t* const end = to + count; to != end; OptimizerBarrier(word)) *to++ = static_cast<uint8_t>(word);
}

}  // namespace kiln::kernels

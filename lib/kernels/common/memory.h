// How the steps of generated source reach their memory.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/words.h"

namespace kiln::kernels {

template <class Byte>
struct Address {
  Byte* bytes;
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(bytes);
  }
};
using Source = Address<const uint8_t>;
using Place = Address<uint8_t>;

struct Memory {
  uint8_t* arena_start;
  const uint8_t* weights_start;
  Place arena(size_t offset) const {
    uint8_t* bytes = arena_start + offset;
#ifdef __GNUC__
    // An optimiser barrier, which hides that buffers share a base. Otherwise GCC may address one as a multiple of
    // another from a base of zero, take that for a null pointer, and drop the whole step.
    __asm__("" : "+r"(bytes));
#endif
    return {bytes};
  }
  Source weights(size_t offset) const { return {weights_start + offset}; }
};

static inline bool IsAligned(const void* pointer, size_t alignment) {
  return pointer != nullptr && reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

static inline bool IsTrue(const uint8_t* condition) { return *condition != 0; }

[[gnu::noinline]] static void Move(void* to, const void* from, size_t bytes) {
  if (to == from || to == nullptr || bytes == 0) return;
#ifndef KILN_HAS_OPERATING_SYSTEM
  if (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from) >= bytes)
    return CopyForwards(static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), static_cast<ptrdiff_t>(bytes));
#endif
  memmove(to, from, bytes);
}

}  // namespace kiln::kernels

// How generated source copies whole tensors.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/words.h"

namespace kiln::kernels {

[[gnu::noinline]] static void Move(void* to, const void* from, size_t bytes) {
  if (to == from || to == nullptr || bytes == 0) return;
#ifndef KILN_HAS_OPERATING_SYSTEM
  if (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from) >= bytes)
    return CopyForwards(static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), static_cast<ptrdiff_t>(bytes));
#endif
  memmove(to, from, bytes);
}

}  // namespace kiln::kernels

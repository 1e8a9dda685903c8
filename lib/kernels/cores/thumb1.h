// Cortex-M0 and M0+. Most instructions reach only r0 to r7, so compilers spill accumulators. ADD reaches the high
// registers too, so these loops keep them there. Tiles and panels are Plain's.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/cores/plain.h"

namespace kiln::kernels {

#if defined(__thumb__) && defined(__GNUC__) && !defined(KILN_PORTABLE)

#define KILN_SAVE_REGISTERS \
  ".syntax unified\n push {r4-r7, lr}\n mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n push {r4-r7}\n"
#define KILN_RESTORE_REGISTERS "pop {r4-r7}\n mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n pop {r4-r7, pc}\n"

struct Thumb1 : Plain {
  [[gnu::always_inline]] static void Multiply(const void* panel, int pixels, const int8_t* weights, ptrdiff_t depth,
                                              int32_t* sums) {
    for (const auto* pair = static_cast<const uint32_t*>(panel); pixels > 0; pixels -= 2, pair += depth, sums += 4)
      MultiplyPair(pair, weights, weights + 2 * depth, sums);
  }

  // LDRSB has no immediate offset, so there are two bases, and one index that counts up to 0.
  [[gnu::naked]] KILN_HOT static void MultiplyOne(const uint8_t* /*window*/, const int8_t* /*weights*/,
                                                  ptrdiff_t /*depth*/, int32_t* /*sums*/) {
    __asm__(KILN_SAVE_REGISTERS R"(
      mov   lr, r3
      lsls  r2, r2, #2
      adds  r1, r1, r2
      adds  r3, r1, #1
      rsbs  r2, r2, #0
      movs  r4, #0
      .irp sum, r8, r9, r10, r11
        mov   \sum, r4
      .endr
    1:
      .rept 2
        ldrb  r4, [r0]
        ldrb  r5, [r0, #1]
        adds  r0, #2
        .irp sum, r8, r9, r10, r11
          ldrsb r6, [r1, r2]
          ldrsb r7, [r3, r2]
          muls  r6, r4, r6
          muls  r7, r5, r7
          add   \sum, r6
          add   \sum, r7
          adds  r2, #2
        .endr
      .endr
      bne   1b
      mov   r0, r8
      mov   r1, r9
      mov   r2, r10
      mov   r3, r11
      mov   r4, lr
      stm   r4!, {r0-r3}
    )" KILN_RESTORE_REGISTERS);
  }

 private:
  // As MultiplyPairs<1, 1, 2>. r3 is kLaneBias, r8 and r10 sum whole words, and r9 and r11 high halves.
  [[gnu::naked]] KILN_HOT static void MultiplyPair(const uint32_t* /*inputs*/, const int8_t* /*weights*/,
                                                   const int8_t* /*end*/, int32_t* /*sums*/) {
    __asm__(KILN_SAVE_REGISTERS R"(
      mov   lr, r3
      mov   r12, r2
      ldr   r3, 2f
      subs  r4, r1, r2
      asrs  r4, r4, #2
      lsrs  r5, r3, #16
      muls  r5, r4, r5
      muls  r4, r3, r4
      mov   r8, r4
      mov   r9, r5
      mov   r10, r4
      mov   r11, r5
    1:
      .rept 2
        ldm   r0!, {r4, r5}
        ldm   r1!, {r2}
        sxtb  r6, r2
        lsls  r7, r2, #16
        asrs  r7, r7, #24
        muls  r6, r4, r6
        muls  r7, r5, r7
        adds  r6, r3
        adds  r6, r7
        add   r8, r6
        lsrs  r6, r6, #16
        add   r9, r6
        asrs  r7, r2, #24
        lsrs  r6, r2, #16
        sxtb  r6, r6
        muls  r6, r4, r6
        muls  r7, r5, r7
        adds  r6, r3
        adds  r6, r7
        add   r10, r6
        lsrs  r6, r6, #16
        add   r11, r6
      .endr
      cmp   r1, r12
      bne   1b
      mov   r0, r8
      mov   r1, r10
      mov   r2, r9
      mov   r3, r11
      lsls  r4, r2, #16
      subs  r0, r4
      lsls  r4, r3, #16
      subs  r1, r4
      mov   r4, lr
      stm   r4!, {r0-r3}
    )" KILN_RESTORE_REGISTERS ".balign 4\n2: .word 0x7FFF7FFF");
  }
};

using Core = Thumb1;

#else
using Core = Plain;
#endif

}  // namespace kiln::kernels

// RV32IM: the loops of Plain with larger tiles, for its 31 registers.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/cores/plain.h"

namespace kiln::kernels {

struct RiscV : Plain {
  KILN_HOT static void Arrange(const uint8_t* a, const uint8_t* b, ptrdiff_t depth, int pair, void* panel) {
    ArrangePair<2>(a, b, depth, pair, panel);
  }

  [[gnu::always_inline]] static void Multiply(const void* panel, int pixels, const int8_t* weights, ptrdiff_t depth,
                                              int32_t* sums) {
    const auto* const pairs = static_cast<const uint32_t*>(panel);
    const ptrdiff_t fours = pixels / 4;
    if (fours > 0) MultiplyFours(pairs, weights, depth, sums, sums + 16 * fours);
    if (pixels % 4 != 0) MultiplyLastPair(pairs + 2 * depth * fours, weights, depth, sums + 16 * fours);
  }

  KILN_HOT static void MultiplyOne(const uint8_t* window, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    MultiplyLonePixel<16>(window, weights, depth, sums);
  }

  KILN_HOT static void Depthwise3x3(const uint8_t* patch, const Grid& outputs, const Grid& taps, const int16_t* weights,
                                    int32_t* sums) {
    if (outputs.row_step != taps.row_step || outputs.rows < 4)
      return Plain::Depthwise3x3(patch, outputs, taps, weights, sums);
    for (int channel = 0; channel < kPatchChannels; ++channel)
      Filter3x3(weights + channel).Slide(patch + channel, outputs, sums + channel);
  }

 private:
  KILN_HOT static void MultiplyLastPair(const uint32_t* pair, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    MultiplyPairs<2, 1, 4>(pair, weights, depth, sums);
  }

#if defined(__riscv_mul) && __riscv_xlen == 32 && !defined(__riscv_32e) && defined(__GNUC__) && !defined(KILN_PORTABLE)
  // In assembly, since the tile needs every register and a compiler would spill. a3 is kLaneBias, and a4 to a7 are
  // inputs. s0 to s7 accumulate whole words, and s8 to s11 and t3 to t6 high halves.
  [[gnu::naked]] KILN_HOT static void MultiplyFours(const uint32_t* /*pairs*/, const int8_t* /*weights*/,
                                                    ptrdiff_t /*depth*/, int32_t* /*sums*/, const int32_t* /*end*/) {
    __asm__(R"(
      .macro saved operation
        .set .Lslot, 20
        .irp register, ra, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11
          \operation \register, .Lslot(sp)
          .set .Lslot, .Lslot + 4
        .endr
      .endm
      .macro pair first, second, whole, high
        mul   t2, t0, \first
        mul   ra, t1, \second
        add   t2, t2, a3
        add   t2, t2, ra
        add   \whole, \whole, t2
        srli  t2, t2, 16
        add   \high, \high, t2
      .endm
      .macro channel offset, whole0, high0, whole1, high1
        lb    t0, \offset(a1)
        lb    t1, \offset + 1(a1)
        pair  a4, a6, \whole0, \high0
        pair  a5, a7, \whole1, \high1
      .endm
      .macro store offset, whole, high
        slli  t0, \high, 16
        sub   t0, \whole, t0
        sw    t0, \offset(a4)
        sw    \high, \offset + 16(a4)
      .endm

      addi  sp, sp, -80
      saved sw
      sw    a1, 0(sp)
      sw    a3, 4(sp)
      sw    a4, 8(sp)
      li    a3, 0x7FFF7FFF
      srli  t0, a2, 1
      neg   t0, t0
      srli  t1, a3, 16
      mul   t1, t1, t0
      mul   t0, t0, a3
      sw    t0, 12(sp)
      sw    t1, 16(sp)
      slli  a2, a2, 2
      add   a2, a2, a1
    1:
      lw    a1, 0(sp)
      lw    s0, 12(sp)
      lw    s8, 16(sp)
      .irp whole, s1, s2, s3, s4, s5, s6, s7
        mv    \whole, s0
      .endr
      .irp high, s9, s10, s11, t3, t4, t5, t6
        mv    \high, s8
      .endr
    2:
      .irp step, 0, 8
        lw    a4, 2 * \step(a0)
        lw    a5, 2 * \step + 4(a0)
        lw    a6, 2 * \step + 8(a0)
        lw    a7, 2 * \step + 12(a0)
        channel \step, s0, s8, s4, t3
        channel \step+2, s1, s9, s5, t4
        channel \step+4, s2, s10, s6, t5
        channel \step+6, s3, s11, s7, t6
      .endr
      addi  a0, a0, 32
      addi  a1, a1, 16
      bne   a1, a2, 2b

      lw    a4, 4(sp)
      lw    a5, 8(sp)
      store 0, s0, s8
      store 4, s1, s9
      store 8, s2, s10
      store 12, s3, s11
      store 32, s4, t3
      store 36, s5, t4
      store 40, s6, t5
      store 44, s7, t6
      addi  a4, a4, 64
      sw    a4, 4(sp)
      bne   a4, a5, 1b
      saved lw
      addi  sp, sp, 80
      ret
      .irp name, saved, pair, channel, store
        .purgem \name
      .endr
    )");
  }
#else
  KILN_HOT static void MultiplyFours(const uint32_t* pairs, const int8_t* weights, ptrdiff_t depth, int32_t* sums,
                                     const int32_t* end) {
    for (; sums != end; pairs += 2 * depth, sums += 16) MultiplyPairs<2, 2, 4>(pairs, weights, depth, sums);
  }
#endif
};

using Core = RiscV;

}  // namespace kiln::kernels

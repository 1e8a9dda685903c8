// Helium (MVE), as on the Cortex-M55. VMLADAVA adds 16 products of int8 to a general register. Inputs become int8 by
// flipping their top bit, and a panel holds one window after another.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/cores/reference.h"

#if defined(__ARM_FEATURE_MVE) && !defined(KILN_PORTABLE)
#include <arm_mve.h>
#endif

namespace kiln::kernels {

#if defined(__ARM_FEATURE_MVE) && !defined(KILN_PORTABLE)

struct Helium : Plain {
  KILN_HOT static void Arrange(const uint8_t* a, const uint8_t* b, ptrdiff_t depth, int pair, void* panel) {
    int8_t* to = static_cast<int8_t*>(panel) + 2 * pair * depth;
    for (const uint8_t* const end = a + depth; a != end; a += 16, b += 16, to += 16) {
      vstrbq_s8(to, LoadSigned(a));
      vstrbq_s8(to + depth, LoadSigned(b));
    }
  }

  KILN_HOT static void Multiply(const void* panel, int pixels, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    const int32_t* const last = sums + 4 * pixels;
    do {
      SumFour<false>(panel, weights, depth, sums);
    } while ((sums += 4) != last);
  }

  KILN_HOT static void MultiplyOne(const uint8_t* window, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    const void* inputs = window;
    SumFour<true>(inputs, weights, depth, sums);
  }

  KILN_HOT static void Depthwise(const uint8_t* patch, const Grid& outputs, const Grid& taps, const int16_t* weights,
                                 int32_t* sums) {
    SumWindows<ChannelSums, false>(patch, outputs, taps, weights, sums);
  }

  KILN_HOT static void Depthwise3x3(const uint8_t* patch, const Grid& outputs, const Grid& taps, const int16_t* weights,
                                    int32_t* sums) {
    SumWindows<ChannelSums, true>(patch, outputs, taps, weights, sums);
  }

  KILN_HOT static void StoreRectified(const Requantizer& table, const SumBlock& block) {
    StoreSums<true>(table, block);
  }
  KILN_HOT static void StoreNarrow(const Requantizer& table, const SumBlock& block) { StoreSums<false>(table, block); }

  [[gnu::always_inline]] static void Copy(uint8_t* to, const uint8_t* from, ptrdiff_t count, bool /*are_words*/) {
    for (const uint8_t* const end = from + count / 16 * 16; from != end; from += 16, to += 16)
      vstrbq_u8(to, vldrbq_u8(from));
    if (count % 16 == 0) return;
    const mve_pred16_t rest = vctp8q(count % 16);
    vstrbq_p_u8(to, vldrbq_z_u8(from, rest), rest);
  }

  KILN_HOT static void Maximum(const uint8_t* from, const Grid& taps, int channels, uint8_t* to) {
    const Grid grid = taps;
    for (; channels > 0; channels -= 16, from += 16, to += 16) {
      const mve_pred16_t lanes = vctp8q(channels);
      uint8x16_t largest = vdupq_n_u8(0);
      for (ptrdiff_t row = 0; row < grid.rows; ++row) {
        for (ptrdiff_t i = 0; i < grid.columns; ++i)
          largest = vmaxq_u8(largest, vldrbq_z_u8(from + row * grid.row_step + i * grid.column_step, lanes));
      }
      vstrbq_p_u8(to, largest, lanes);
    }
  }

  using Ints = int32x4_t;
  static constexpr int kLanes = 4;
  [[gnu::always_inline]] static Ints Load(const uint8_t* from) { return vreinterpretq_s32_u32(vldrbq_u32(from)); }
  [[gnu::always_inline]] static Ints Splat(int32_t x) { return vdupq_n_s32(x); }
  [[gnu::always_inline]] static void Store(uint8_t* to, Ints x, StoredRange range) {
    vstrbq_s32(reinterpret_cast<int8_t*>(to), Clamp(vqaddq_s32(x, Splat(range.zero)), range));
  }
  /// VRSHL rounds halves up, so a negative number is first lowered by one.
  [[gnu::always_inline]] static Ints Scale(Ints x, Multiplier multiplier, int /*bits*/) {
    if (multiplier.shift > 0) x = vqshlq_r_s32(x, multiplier.shift);
    x = vqrdmulhq_n_s32(x, multiplier.value);
    return multiplier.shift < 0 ? vrshlq_n_s32(vaddq_s32(x, vshrq_n_s32(x, 31)), multiplier.shift) : x;
  }

 private:
  static int8x16_t LoadSigned(const uint8_t* from) {
    return vreinterpretq_s8_u8(veorq_u8(vldrbq_u8(from), vdupq_n_u8(0x80)));
  }
  [[gnu::always_inline]] static Ints Clamp(Ints x, StoredRange range) {
    return vminq_s32(vmaxq_s32(x, Splat(range.min)), Splat(range.max));
  }

  // Loads and products alternate, so that they overlap. VMLADAVA's accumulators must be even registers.
  template <bool kFlips>
  static void SumFour(const void*& inputs, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    __asm__ volatile(R"(
      .if %c[flips]
        vmov.i8 q2, #0x80
      .endif
      .irp sum, r2, r4, r6, r8
        mov   \sum, #0
      .endr
      dls   lr, %[blocks]
    1:
      vldrb.8 q0, [%[inputs]], #16
      .if %c[flips]
        veor  q0, q0, q2
      .endif
      .irp sum, r2, r4, r6, r8
        vldrb.8 q1, [%[weights]], #16
        vmladava.s8 \sum, q0, q1
      .endr
      le    lr, 1b
      stm   %[sums], {r2, r4, r6, r8}
    )"
                     : [inputs] "+&r"(inputs), [weights] "+&r"(weights)
                     : [blocks] "r"(depth >> 4), [sums] "r"(sums), [flips] "n"(kFlips ? 1 : 0)
                     : "r2", "r4", "r6", "r8", "lr", "q0", "q1", "q2", "memory");
  }

  struct ChannelSums {
    template <int kTaps>
    void Add(const uint8_t* inputs, const int16_t*& weights) {
      Ints x, w;
      // Widening loads take only r0 to r7.
      __asm__ volatile(
          R"(
      .rept %c[taps]
        vldrb.u32 %q[x], [%[inputs]], #4
        vldrh.s32 %q[w], [%[weights]], #8
        vmul.i32  %q[x], %q[x], %q[w]
        vadd.i32  %q[totals], %q[totals], %q[x]
      .endr
      )"
          : [totals] "+w"(totals), [inputs] "+l"(inputs), [weights] "+l"(weights), [x] "=&w"(x), [w] "=&w"(w)
          : [taps] "n"(kTaps)
          : "memory");
    }
    void Store(int32_t* sums) const { vstrwq_s32(sums, totals); }
    Ints totals = Splat(0);
  };

  template <bool kRectified>
  static void StoreSums(const Requantizer& table, const SumBlock& block) {
    const Ints biases = vldrwq_s32(table.biases + block.column), values = vldrwq_s32(table.values + block.column);
    const Ints shifts = vldrbq_s32(table.shifts + block.column);
    const StoredRange range = kRectified ? StoredRange{0, 0, UINT8_MAX} : block.range;
    const auto bytes_of = [&](const int32_t* sums) {
      const Ints x = vqrdmulhq_s32(vaddq_s32(vldrwq_s32(sums), biases), values);
      if constexpr (kRectified) return Clamp(vrshlq_s32(x, shifts), range);
      return Clamp(vaddq_n_s32(vrshlq_s32(vaddq_s32(x, vshrq_n_s32(x, 31)), shifts), range.zero), range);
    };
    const ptrdiff_t step = block.step;
    const int32_t *sums = block.sums, *const end = sums + 4 * block.pixels;
    auto* to = reinterpret_cast<int8_t*>(block.output);
    if (const int channels = block.channels; channels < kLanes) {
      for (; sums != end; sums += 4, to += step) vstrbq_p_s32(to, bytes_of(sums), vctp32q(channels));
      return;
    }
    do {
      vstrbq_s32(to, bytes_of(sums));
      to += step;
    } while ((sums += 4) != end);
  }
};

using Core = Helium;

#elif defined(__thumb__) && !defined(KILN_PORTABLE)
#error \
    "this model needs Helium; compile it with -mcpu=cortex-m55 -mfloat-abi=hard or softfp, or give Kiln another --cpu"
#else
using Core = Reference;
#endif

}  // namespace kiln::kernels

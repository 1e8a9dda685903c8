// The DSP extension of the Cortex-M4, M7 and M33. SMLAD adds two products of int16, and SXTB16 widens bytes 0 and 2 of
// a word, or with a rotation bytes 1 and 3. So a panel holds each four inputs as int16 in the order 0, 2, 1, 3.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/cores/reference.h"

namespace kiln::kernels {

#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__) && !defined(KILN_PORTABLE)

// Without optimisation, GCC finds too few registers for the larger blocks of assembly.
#if defined(__OPTIMIZE__) || defined(__clang__)
#define KILN_NEEDS_REGISTERS
#else
#define KILN_NEEDS_REGISTERS [[gnu::optimize("O1")]]
#endif

struct Dsp : Plain {
  KILN_HOT static void Arrange(const uint8_t* a, const uint8_t* b, ptrdiff_t depth, int pair, void* panel) {
    uint32_t* to = static_cast<uint32_t*>(panel) + pair * depth;
    const uint8_t* const end = a + depth;
    __asm__ volatile(R"(
    1:
      ldr    r5, [%[a]], #4
      ldr    r8, [%[b]], #4
      eor    r5, r5, #0x80808080
      eor    r8, r8, #0x80808080
      sxtb16 r4, r5
      sxtb16 r5, r5, ror #8
      sxtb16 r6, r8
      sxtb16 r8, r8, ror #8
      stm    %[to]!, {r4, r5, r6, r8}
      cmp    %[a], %[end]
      bne    1b
    )"
                     : [a] "+r"(a), [b] "+r"(b), [to] "+r"(to)
                     : [end] "r"(end)
                     : "r4", "r5", "r6", "r8", "cc", "memory");
  }

  KILN_HOT static void Multiply(const void* panel, int pixels, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    const int32_t* const last = sums + 2 * pixels;
    do {
      int32_t totals[4] = {0, 0, 0, 0};
      const int8_t* weight = weights;
      for (const int8_t* const end = weights + (depth & ~15) * 2; weight != end;) AddFours<4>(panel, weight, totals);
      for (const int8_t* const end = weights + depth * 2; weight != end;) AddFours<1>(panel, weight, totals);
      sums[0] = totals[0], sums[1] = totals[1], sums[2] = totals[2], sums[3] = totals[3];
    } while ((sums += 4) != last);
  }

  KILN_HOT static void MultiplyOne(const uint8_t* window, const int8_t* weights, ptrdiff_t depth, int32_t* sums) {
    int32_t totals[4] = {0, 0, 0, 0};
    const uint8_t* const end = window + depth;
    for (const uint8_t* const even = window + (depth & ~15); window != even;) AddLoneFours<4>(window, weights, totals);
    while (window != end) AddLoneFours<1>(window, weights, totals);
    sums[0] = totals[0], sums[1] = totals[1], sums[2] = totals[2], sums[3] = totals[3];
  }

  KILN_HOT static void Depthwise(const uint8_t* patch, const Grid& outputs, const Grid& taps, const int16_t* weights,
                                 int32_t* sums) {
    SumWindows<ChannelSums, false>(patch, outputs, taps, weights, sums);
  }

  KILN_HOT static void Depthwise3x3(const uint8_t* patch, const Grid& outputs, const Grid& taps, const int16_t* weights,
                                    int32_t* sums) {
    SumWindows<ChannelSums, true>(patch, outputs, taps, weights, sums);
  }

  /// USUB8 sets a flag for each byte that is not the smaller, and SEL picks by those.
  KILN_HOT static void Maximum(const uint8_t* from, const Grid& taps, int channels, uint8_t* to) {
    const Grid grid = taps;
    if (channels % 4 != 0 || !IsWordAligned(from, to)) return Plain::Maximum(from, taps, channels, to);
    for (const uint8_t* const end = to + channels; to != end; from += 4, to += 4) {
      uint32_t largest = 0, unused;
      for (ptrdiff_t row = 0; row < grid.rows; ++row) {
        for (ptrdiff_t i = 0; i < grid.columns; ++i) {
          const Word bytes = *reinterpret_cast<const Word*>(from + row * grid.row_step + i * grid.column_step);
          __asm__("usub8 %1, %0, %2\n sel %0, %0, %2" : "+r"(largest), "=&r"(unused) : "r"(bytes) : "cc");
        }
      }
      *reinterpret_cast<Word*>(to) = largest;
    }
  }

 private:
  // kCount times four steps, for two pixels and two channels.
  template <int kCount>
  KILN_NEEDS_REGISTERS static void AddFours(const void*& panel, const int8_t*& weights, int32_t (&totals)[4]) {
    uint32_t even, odd;
    __asm__ volatile(
        R"(
    .rept %c[count]
      ldm    %[panel]!, {r4, r5, r6, r8}
      ldr    %[odd], [%[weights]], #4
      sxtb16 %[even], %[odd]
      sxtb16 %[odd], %[odd], ror #8
      smlad  %0, r4, %[even], %0
      smlad  %2, r6, %[even], %2
      smlad  %0, r5, %[odd], %0
      smlad  %2, r8, %[odd], %2
      ldr    %[odd], [%[weights]], #4
      sxtb16 %[even], %[odd]
      sxtb16 %[odd], %[odd], ror #8
      smlad  %1, r4, %[even], %1
      smlad  %3, r6, %[even], %3
      smlad  %1, r5, %[odd], %1
      smlad  %3, r8, %[odd], %3
    .endr
    )"
        : "+r"(totals[0]), "+r"(totals[1]), "+r"(totals[2]),
          "+r"(totals[3]), [panel] "+r"(panel), [weights] "+r"(weights), [even] "=&r"(even), [odd] "=&r"(odd)
        : [count] "n"(kCount)
        : "r4", "r5", "r6", "r8", "memory");
  }

  // The same for one pixel and four channels.
  template <int kCount>
  KILN_NEEDS_REGISTERS static void AddLoneFours(const uint8_t*& window, const int8_t*& weights, int32_t (&totals)[4]) {
    uint32_t even, odd;
    __asm__ volatile(
        R"(
    .rept %c[count]
      ldr    %[odd], [%[window]], #4
      uxtb16 %[even], %[odd]
      uxtb16 %[odd], %[odd], ror #8
      ldm    %[weights]!, {r4, r5}
      sxtb16 r6, r4
      sxtb16 r4, r4, ror #8
      smlad  %0, r6, %[even], %0
      smlad  %0, r4, %[odd], %0
      sxtb16 r6, r5
      sxtb16 r5, r5, ror #8
      smlad  %1, r6, %[even], %1
      smlad  %1, r5, %[odd], %1
      ldm    %[weights]!, {r4, r5}
      sxtb16 r6, r4
      sxtb16 r4, r4, ror #8
      smlad  %2, r6, %[even], %2
      smlad  %2, r4, %[odd], %2
      sxtb16 r6, r5
      sxtb16 r5, r5, ror #8
      smlad  %3, r6, %[even], %3
      smlad  %3, r5, %[odd], %3
    .endr
    )"
        : "+r"(totals[0]), "+r"(totals[1]), "+r"(totals[2]),
          "+r"(totals[3]), [window] "+r"(window), [weights] "+r"(weights), [even] "=&r"(even), [odd] "=&r"(odd)
        : [count] "n"(kCount)
        : "r4", "r5", "r6", "memory");
  }

  struct ChannelSums {
    template <int kTaps>
    void Add(const uint8_t* inputs, const int16_t*& weights) {
      uint32_t even, odd, first, second;
      __asm__ volatile(R"(
      .rept %c[taps]
        ldr    %[odd], [%[inputs]], #4
        ldrd   %[first], %[second], [%[weights]], #8
        uxtb16 %[even], %[odd]
        uxtb16 %[odd], %[odd], ror #8
        smlabb %0, %[even], %[first], %0
        smlabt %1, %[odd], %[first], %1
        smlatb %2, %[even], %[second], %2
        smlatt %3, %[odd], %[second], %3
      .endr
      )"
                       : "+r"(totals[0]), "+r"(totals[1]), "+r"(totals[2]),
                         "+r"(totals[3]), [inputs] "+r"(inputs), [weights] "+r"(weights), [even] "=&r"(even),
                         [odd] "=&r"(odd), [first] "=&r"(first), [second] "=&r"(second)
                       : [taps] "n"(kTaps)
                       : "memory");
    }
    void Store(int32_t* sums) const {
      sums[0] = totals[0], sums[1] = totals[1], sums[2] = totals[2], sums[3] = totals[3];
    }
    int32_t totals[kPatchChannels] = {0, 0, 0, 0};
  };
};

using Core = Dsp;

#elif defined(__thumb__) && !defined(KILN_PORTABLE)
#error "this model needs the DSP extension; give the compiler the core's -mcpu, or give Kiln another --cpu"
#else
using Core = Reference;
#endif

}  // namespace kiln::kernels

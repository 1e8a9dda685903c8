#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/isa/avx2.h"
#include "kernels/isa/x86.h"

#if defined(KILN_AVX2) && defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && \
    defined(__AVX512VL__)
#define KILN_AVX512
#undef KILN_VECTOR
#define KILN_VECTOR Avx512

namespace kiln::kernels {

/// AVX-512 F, BW, DQ and VL. Only Dot and its operands depend on VNNI.
template <bool kVnni>
struct Zmm {
  static constexpr int kLanes = 16;
  // 24 accumulators, of 32 registers. More rows would need more pointers than there are registers for.
  static constexpr int kTileRows = 8, kTileVectors = 3;
  static constexpr int kDotRows = kVnni ? 8 : 6, kDotVectors = 3;
  using Half = Ymm<true, kVnni>;
  __m512 v;

  static __mmask16 Mask(int count) { return static_cast<__mmask16>((1U << count) - 1); }
  /// For 1 to 64 bytes.
  static __mmask64 ByteMask(ptrdiff_t count) { return ~uint64_t{0} >> (64 - count); }

  struct Ints {
    static constexpr int kInputOffset = 0;
    __m512i v;

    static Ints Splat(int32_t x) { return {_mm512_set1_epi32(x)}; }
    static Ints Load(const void* from) { return {_mm512_loadu_si512(from)}; }
    static Ints LoadBytes(const uint8_t* from) {
      return {_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)))};
    }
    static Ints LoadFirstBytes(const uint8_t* from, int count) {
      return {_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(Mask(count), from))};
    }
    void StoreBytes(uint8_t* to) const { _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(v)); }
    void StoreFirstBytes(uint8_t* to, int count) const {
      _mm_mask_storeu_epi8(to, Mask(count), _mm512_cvtepi32_epi8(v));
    }
    Ints operator+(Ints b) const { return {_mm512_add_epi32(v, b.v)}; }
    Ints operator-(Ints b) const { return {_mm512_sub_epi32(v, b.v)}; }
    Ints operator*(Ints b) const { return {_mm512_mullo_epi32(v, b.v)}; }
    Zmm ToFloats() const { return {_mm512_cvtepi32_ps(v)}; }

    // As in avx2.h. With VNNI, `even` holds all the bytes as they are.
    struct Quads {
      __m512i even, odd;
    };
    static Quads LoadWeights(const int8_t* from) {
      const __m512i bytes = Load(from).v;
      if constexpr (kVnni) return {bytes, bytes};
      return {_mm512_srai_epi16(_mm512_slli_epi16(bytes, 8), 8), _mm512_srai_epi16(bytes, 8)};
    }
    static Quads SplatInputs(const uint8_t* from) {
      const __m512i bytes = _mm512_broadcastd_epi32(_mm_loadu_si32(from));
      if constexpr (kVnni) return {bytes, bytes};
      return {_mm512_and_si512(bytes, _mm512_set1_epi16(UINT8_MAX)), _mm512_srli_epi16(bytes, 8)};
    }
    // A byte shuffle stays within its 128-bit lane, but a load can broadcast to all four lanes at no cost.
    static Quads LoadTriples(const uint8_t* a, const uint8_t* b, const uint8_t* c, int count) {
      const __m512i lane = _mm512_mullo_epi32(_mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0),
                                              Splat(0x01010101).v);
      const auto put = [&](__m512i others, int byte, const uint8_t* from) {
        const __m128i bytes = count == kLanes ? _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))
                                              : _mm_maskz_loadu_epi8(Mask(count), from);
        return _mm512_mask_shuffle_epi8(others, uint64_t{0x1111111111111111} << byte, _mm512_broadcast_i32x4(bytes),
                                        lane);
      };
      const __m512i even = put(put(_mm512_setzero_si512(), 0, a), 2, c);
      if constexpr (kVnni) return {put(even, 1, b), even};
      return {even, put(_mm512_setzero_si512(), 0, b)};
    }
    static Ints Dot(Quads inputs, Quads weights, Ints sum) {
      if constexpr (kVnni) {
#ifdef __GNUC__
        // Given the intrinsic, GCC 12 copies the sum to another register and back each time.
        asm("vpdpbusd %2, %1, %0" : "+v"(sum.v) : "v"(inputs.even), "v"(weights.even));
#else
        sum.v = _mm512_dpbusd_epi32(sum.v, inputs.even, weights.even);
#endif
        return sum;
      }
      sum = sum + Ints{_mm512_madd_epi16(inputs.even, weights.even)} + Ints{_mm512_madd_epi16(inputs.odd, weights.odd)};
      KILN_PIN(sum.v);  // Or GCC reorders the adds, and runs out of registers.
      return sum;
    }
  };
  static Ints Round(Zmm a) { return {_mm512_cvtps_epi32(a.v)}; }

  static Zmm Splat(float x) { return {_mm512_set1_ps(x)}; }
  static Zmm Load(const float* from) {
    __m512 lanes = _mm512_loadu_ps(from);
    KILN_PIN(lanes);  // Or GCC loads it again for each use.
    return {lanes};
  }
  static Zmm LoadHalves(const uint16_t* from) {
    return {_mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)))};
  }
  static Zmm LoadFirst(const float* from, int count) { return {_mm512_maskz_loadu_ps(Mask(count), from)}; }
  void Store(float* to) const { _mm512_storeu_ps(to, v); }
  void StoreFirst(float* to, int count) const { _mm512_mask_storeu_ps(to, Mask(count), v); }

  Zmm operator+(Zmm b) const { return {_mm512_add_ps(v, b.v)}; }
  Zmm operator-(Zmm b) const { return {_mm512_sub_ps(v, b.v)}; }
  Zmm operator*(Zmm b) const { return {_mm512_mul_ps(v, b.v)}; }
  Zmm operator/(Zmm b) const { return {_mm512_div_ps(v, b.v)}; }
  static Zmm MulAdd(Zmm a, Zmm b, Zmm c) { return {_mm512_fmadd_ps(a.v, b.v, c.v)}; }
  static Zmm Min(Zmm a, Zmm b) { return {_mm512_min_ps(a.v, b.v)}; }
  static Zmm Max(Zmm a, Zmm b) { return {_mm512_max_ps(a.v, b.v)}; }
  static Zmm IfNegative(Zmm a, Zmm b, Zmm c) {
    return {_mm512_mask_mov_ps(c.v, _mm512_cmp_ps_mask(a.v, _mm512_setzero_ps(), _CMP_LT_OQ), b.v)};
  }
  static Zmm IfNan(Zmm a, Zmm b) { return {_mm512_mask_mov_ps(b.v, _mm512_cmp_ps_mask(a.v, a.v, _CMP_UNORD_Q), a.v)}; }
  static Zmm ToExponent(Zmm a) { return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(a.v), 23))}; }
  static Ints EvenIndices() { return {_mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0)}; }
  static Zmm Evens(Zmm a, Zmm b) { return {_mm512_permutex2var_ps(a.v, EvenIndices().v, b.v)}; }
  static Zmm Odds(Zmm a, Zmm b) { return {_mm512_permutex2var_ps(a.v, (EvenIndices() + Ints::Splat(1)).v, b.v)}; }

  static void CopyBytes(uint8_t* to, const uint8_t* from, ptrdiff_t count) {
    if (count <= 16) {
      const __mmask16 mask = Mask(static_cast<int>(count));
      return _mm_mask_storeu_epi8(to, mask, _mm_maskz_loadu_epi8(mask, from));
    }
    if (count <= 64) return Half::CopyBytes(to, from, count);
    for (ptrdiff_t i = 0; i < count - 64; i += 64) _mm512_storeu_si512(to + i, _mm512_loadu_si512(from + i));
    _mm512_storeu_si512(to + count - 64, _mm512_loadu_si512(from + count - 64));
  }
  static int32_t SumBytes(const uint8_t* from, ptrdiff_t count, int rows, ptrdiff_t row_step) {
    const auto eights = [](__m512i bytes) { return Ints{_mm512_sad_epu8(bytes, _mm512_setzero_si512())}; };
    Ints sums = Ints::Splat(0);
    for (ptrdiff_t row = 0; row < rows; ++row) {
      ptrdiff_t i = 0;
      for (; count - i > 64; i += 64) sums = sums + eights(_mm512_loadu_si512(from + row * row_step + i));
      sums = sums + eights(_mm512_maskz_loadu_epi8(ByteMask(count - i), from + row * row_step + i));
    }
    return static_cast<int32_t>(_mm512_reduce_add_epi64(sums.v));
  }
};

using Avx512 = Zmm<false>;

}  // namespace kiln::kernels
#endif

#pragma once

#include <stdint.h>

#include "kernels/isa/plain_bytes.h"
#include "kernels/isa/x86.h"

#ifdef KILN_AVX2
#undef KILN_VECTOR
#define KILN_VECTOR Avx2

namespace kiln::kernels {

/// Vectors of 256 bits: AVX2 with FMA, or with AVX-512's masks and dot products as the Half of those paths.
template <bool kAvx512, bool kVnni>
struct Ymm : PlainBytes<Ymm<kAvx512, kVnni>> {
  static constexpr int kLanes = 8;
  static constexpr int kTileRows = 6, kTileVectors = 2;  // 12 accumulators, 2 weights and 1 input, of 16 registers.
  static constexpr int kDotRows = 4, kDotVectors = 2;    // Weights and inputs take two registers each.
  static constexpr bool kPrefetches = !kAvx512;          // With AVX-512 it would cost a row's pointer its register.
  using Half = Ymm;
  __m256 v;

  static Ymm Of(__m256 v) { return {{}, v}; }
  static __mmask8 Mask(int count) { return static_cast<__mmask8>((1U << count) - 1); }

  struct Ints {
    static constexpr int kInputOffset = 0;
    __m256i v;

    static Ints Splat(int32_t x) { return {_mm256_set1_epi32(x)}; }
    static Ints Load(const void* from) { return {_mm256_loadu_si256(static_cast<const __m256i*>(from))}; }
    static Ints LoadBytes(const uint8_t* from) { return {_mm256_cvtepu8_epi32(_mm_loadu_si64(from))}; }
    static Ints LoadFirstBytes(const uint8_t* from, int count) {
      if constexpr (kAvx512) return {_mm256_cvtepu8_epi32(_mm_maskz_loadu_epi8(Mask(count), from))};
      return {_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<int64_t>(Ymm::ReadFirst(from, count))))};
    }
    __m128i Bytes() const {
      if constexpr (kAvx512) return _mm256_cvtepi32_epi8(v);
      const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
      return _mm_packus_epi16(words, words);
    }
    void StoreBytes(uint8_t* to) const { _mm_storeu_si64(to, Bytes()); }
    void StoreFirstBytes(uint8_t* to, int count) const {
      if constexpr (kAvx512) return _mm_mask_storeu_epi8(to, Mask(count), Bytes());
      Ymm::WriteFirst(to, _mm_cvtsi128_si64(Bytes()), count);
    }
    Ints operator+(Ints b) const { return {_mm256_add_epi32(v, b.v)}; }
    Ints operator-(Ints b) const { return {_mm256_sub_epi32(v, b.v)}; }
    Ints operator*(Ints b) const { return {_mm256_mullo_epi32(v, b.v)}; }
    Ymm ToFloats() const { return Of(_mm256_cvtepi32_ps(v)); }

    // AVX2's byte multiply (vpmaddubsw) saturates, so without VNNI the even and the odd bytes are widened to 16 bits.
    struct Quads {
      __m256i even, odd;
    };
    static Quads LoadWeights(const int8_t* from) {
      const __m256i bytes = Load(from).v;
      if constexpr (kVnni) return {bytes, bytes};
      return {_mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8), _mm256_srai_epi16(bytes, 8)};
    }
    static Quads SplatInputs(const uint8_t* from) {
      const __m256i bytes = _mm256_broadcastd_epi32(_mm_loadu_si32(from));
      if constexpr (kVnni) return {bytes, bytes};
      return {_mm256_and_si256(bytes, _mm256_set1_epi16(UINT8_MAX)), _mm256_srli_epi16(bytes, 8)};
    }
    static Quads LoadTriples(const uint8_t* a, const uint8_t* b, const uint8_t* c, int count) {
      if constexpr (kVnni) {  // Only for all lanes.
        const auto load = [](const uint8_t* from) { return _mm256_broadcastq_epi64(_mm_loadu_si64(from)); };
        const __m256i lane = _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), Splat(0x01010101).v);
        const __m256i two = _mm256_mask_shuffle_epi8(_mm256_shuffle_epi8(load(a), lane), 0x22222222, load(b), lane);
        const __m256i three = _mm256_mask_shuffle_epi8(two, 0x44444444, load(c), lane);
        return {three, three};
      }
      const auto load = [&](const uint8_t* from) {
        return count == kLanes ? LoadBytes(from).v : LoadFirstBytes(from, count).v;
      };
      return {_mm256_or_si256(load(a), _mm256_slli_epi32(load(c), 16)), load(b)};
    }
    static Ints Dot(Quads inputs, Quads weights, Ints sum) {
      if constexpr (kVnni) {
#ifdef __GNUC__
        asm("vpdpbusd %2, %1, %0" : "+v"(sum.v) : "v"(inputs.even), "v"(weights.even));  // As in avx512.h.
#else
        sum.v = _mm256_dpbusd_epi32(sum.v, inputs.even, weights.even);
#endif
        return sum;
      }
      sum = sum + Ints{_mm256_madd_epi16(inputs.even, weights.even)} + Ints{_mm256_madd_epi16(inputs.odd, weights.odd)};
      KILN_PIN(sum.v);  // Or GCC reorders the adds, and runs out of registers.
      return sum;
    }
    // With weights in [-64, 64], a pair of products cannot saturate.
    static constexpr bool kHasSmallDot = !kAvx512;
    static Ints SmallDot(const uint8_t* inputs, Ints weights, Ints sum) {
      const __m256i pairs = _mm256_maddubs_epi16(_mm256_broadcastd_epi32(_mm_loadu_si32(inputs)), weights.v);
      sum = sum + Ints{_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))};
      KILN_PIN(sum.v);
      return sum;
    }
  };
  static Ints Round(Ymm a) { return {_mm256_cvtps_epi32(a.v)}; }

  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie beyond the weights.
  static void Prefetch(uintptr_t address) { _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1); }
  static Ymm Splat(float x) { return Of(_mm256_set1_ps(x)); }
  static Ymm Load(const float* from) { return Of(_mm256_loadu_ps(from)); }
#if defined(__F16C__) || (defined(_MSC_VER) && !defined(__clang__))
  static Ymm LoadHalves(const uint16_t* from) {
    return Of(_mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }
#endif
  static Ymm LoadFirst(const float* from, int count) {
    if constexpr (kAvx512) return Of(_mm256_maskz_loadu_ps(Mask(count), from));
    const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return Of(_mm256_maskload_ps(from, mask));
  }
  void Store(float* to) const { _mm256_storeu_ps(to, v); }
  // In pieces on AVX2, whose masked store is microcoded on AMD.
  void StoreFirst(float* to, int count) const {
    if constexpr (kAvx512) return _mm256_mask_storeu_ps(to, Mask(count), v);
    if (count == kLanes) return Store(to);
    __m128 rest = _mm256_castps256_ps128(v);
    if ((count & 4) != 0) {
      _mm_storeu_ps(to, rest);
      rest = _mm256_extractf128_ps(v, 1);
    }
    if ((count & 2) != 0) {
      _mm_storeu_si64(to + (count & 4), _mm_castps_si128(rest));
      rest = _mm_movehl_ps(rest, rest);
    }
    if ((count & 1) != 0) _mm_store_ss(to + (count & 6), rest);
  }

  Ymm operator+(Ymm b) const { return Of(_mm256_add_ps(v, b.v)); }
  Ymm operator-(Ymm b) const { return Of(_mm256_sub_ps(v, b.v)); }
  Ymm operator*(Ymm b) const { return Of(_mm256_mul_ps(v, b.v)); }
  Ymm operator/(Ymm b) const { return Of(_mm256_div_ps(v, b.v)); }
  static Ymm MulAdd(Ymm a, Ymm b, Ymm c) { return Of(_mm256_fmadd_ps(a.v, b.v, c.v)); }
  static Ymm Min(Ymm a, Ymm b) { return Of(_mm256_min_ps(a.v, b.v)); }
  static Ymm Max(Ymm a, Ymm b) { return Of(_mm256_max_ps(a.v, b.v)); }
  static Ymm IfNegative(Ymm a, Ymm b, Ymm c) {
    return Of(_mm256_blendv_ps(c.v, b.v, _mm256_cmp_ps(a.v, _mm256_setzero_ps(), _CMP_LT_OQ)));
  }
  static Ymm IfNan(Ymm a, Ymm b) { return Of(_mm256_blendv_ps(b.v, a.v, _mm256_cmp_ps(a.v, a.v, _CMP_UNORD_Q))); }
  static Ymm ToExponent(Ymm a) { return Of(_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a.v), 23))); }
  static Ymm Evens(Ymm a, Ymm b) { return InOrder(_mm256_shuffle_ps(a.v, b.v, 0x88)); }
  static Ymm Odds(Ymm a, Ymm b) { return InOrder(_mm256_shuffle_ps(a.v, b.v, 0xDD)); }
  /// Undoes the interleaving that a shuffle leaves, since it works within each 128-bit half.
  static Ymm InOrder(__m256 pairs) {
    return Of(_mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(pairs), 0xD8)));
  }
};

using Avx2 = Ymm<false, false>;

}  // namespace kiln::kernels
#endif

#pragma once

#include <cstdint>

#include <immintrin.h>

namespace kiln::kernels {

/// AVX2 with FMA.
struct Avx2 {
  static constexpr int kLanes = 8;
  static constexpr int kTileRows = 6;  // 12 sums, 2 weights and 1 input fit the 16 registers.
  __m256 v;

  struct Ints {
    __m256i v;

    static Ints Splat(int32_t x) { return {_mm256_set1_epi32(x)}; }
    static Ints LoadBytes(const uint8_t* from, int flip) {
      return {_mm256_xor_si256(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)), _mm256_set1_epi32(flip))};
    }
    void StoreBytes(uint8_t* to, int flip) const {
      const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
      _mm_storeu_si64(to, _mm_xor_si128(_mm_packus_epi16(words, words), _mm_set1_epi8(static_cast<char>(flip))));
    }
    Ints operator+(Ints b) const { return {_mm256_add_epi32(v, b.v)}; }
    Ints operator-(Ints b) const { return {_mm256_sub_epi32(v, b.v)}; }
    Ints operator*(Ints b) const { return {_mm256_mullo_epi32(v, b.v)}; }
    Avx2 ToFloats() const { return {_mm256_cvtepi32_ps(v)}; }

    // In 16 bits, because the instruction that multiplies bytes saturates.
    static Ints LoadPairs(const uint8_t* from, int zero_point) {
      const __m256i words = _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
      return {_mm256_sub_epi16(words, _mm256_set1_epi16(static_cast<int16_t>(zero_point)))};
    }
    static Ints DotAdd(const int16_t* x, Ints pairs, Ints sum) {
      return sum + Ints{_mm256_madd_epi16(_mm256_broadcastd_epi32(_mm_loadu_si32(x)), pairs.v)};
    }
  };
  static Ints Round(Avx2 a) { return {_mm256_cvtps_epi32(a.v)}; }

  static Avx2 Splat(float x) { return {_mm256_set1_ps(x)}; }
  static Avx2 Load(const float* from) { return {_mm256_loadu_ps(from)}; }
  static Avx2 LoadFirst(const float* from, int count) {
    const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return {_mm256_maskload_ps(from, mask)};
  }
  void Store(float* to) const { _mm256_storeu_ps(to, v); }
  // In pieces, because a masked store is microcoded on AMD.
  void StoreFirst(float* to, int count) const {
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

  Avx2 operator+(Avx2 b) const { return {_mm256_add_ps(v, b.v)}; }
  Avx2 operator-(Avx2 b) const { return {_mm256_sub_ps(v, b.v)}; }
  Avx2 operator*(Avx2 b) const { return {_mm256_mul_ps(v, b.v)}; }
  Avx2 operator/(Avx2 b) const { return {_mm256_div_ps(v, b.v)}; }
  static Avx2 MulAdd(Avx2 a, Avx2 b, Avx2 c) { return {_mm256_fmadd_ps(a.v, b.v, c.v)}; }
  static Avx2 Min(Avx2 a, Avx2 b) { return {_mm256_min_ps(a.v, b.v)}; }
  static Avx2 Max(Avx2 a, Avx2 b) { return {_mm256_max_ps(a.v, b.v)}; }
  static Avx2 IfNegative(Avx2 a, Avx2 b, Avx2 c) {
    return {_mm256_blendv_ps(c.v, b.v, _mm256_cmp_ps(a.v, _mm256_setzero_ps(), _CMP_LT_OQ))};
  }
  static Avx2 IfNan(Avx2 a, Avx2 b) { return {_mm256_blendv_ps(b.v, a.v, _mm256_cmp_ps(a.v, a.v, _CMP_UNORD_Q))}; }
};

}  // namespace kiln::kernels

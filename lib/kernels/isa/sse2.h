#pragma once

#include <stdint.h>

#include "kernels/isa/plain_bytes.h"
#include "kernels/isa/x86.h"

#if defined(KILN_X86) && (defined(__SSE2__) || defined(_MSC_VER))
#undef KILN_VECTOR
#define KILN_VECTOR Sse2

namespace kiln::kernels {

/// What every x86-64 processor has.
struct Sse2 : PlainBytes<Sse2> {
  static constexpr int kLanes = 4;
  static constexpr int kTileRows = 4, kTileVectors = 2;
  static constexpr int kDotRows = 4, kDotVectors = 2;
  using Half = Sse2;
  __m128 v;

  static Sse2 Of(__m128 v) { return {{}, v}; }

  struct Ints {
    static constexpr int kInputOffset = 0;
    __m128i v;

    static Ints Splat(int32_t x) { return {_mm_set1_epi32(x)}; }
    static Ints Load(const void* from) { return {_mm_loadu_si128(static_cast<const __m128i*>(from))}; }
    static __m128i Four(const uint8_t* from, int count) {
      return count == kLanes ? _mm_loadu_si32(from) : _mm_cvtsi32_si128(static_cast<int>(ReadFirst(from, count)));
    }
    static Ints LoadBytes(const uint8_t* from) { return LoadFirstBytes(from, kLanes); }
    static Ints LoadFirstBytes(const uint8_t* from, int count) {
      return {_mm_unpacklo_epi16(_mm_unpacklo_epi8(Four(from, count), _mm_setzero_si128()), _mm_setzero_si128())};
    }
    void StoreBytes(uint8_t* to) const { StoreFirstBytes(to, kLanes); }
    void StoreFirstBytes(uint8_t* to, int count) const {
      const __m128i words = _mm_packs_epi32(v, v);
      const __m128i bytes = _mm_packus_epi16(words, words);
      count == kLanes ? _mm_storeu_si32(to, bytes) : WriteFirst(to, _mm_cvtsi128_si64(bytes), count);
    }
    Ints operator+(Ints b) const { return {_mm_add_epi32(v, b.v)}; }
    Ints operator-(Ints b) const { return {_mm_sub_epi32(v, b.v)}; }
    Ints operator*(Ints b) const {
      const __m128i even = _mm_mul_epu32(v, b.v), odd = _mm_mul_epu32(_mm_srli_epi64(v, 32), _mm_srli_epi64(b.v, 32));
      return {_mm_unpacklo_epi32(_mm_shuffle_epi32(even, 8), _mm_shuffle_epi32(odd, 8))};
    }
    Sse2 ToFloats() const { return Of(_mm_cvtepi32_ps(v)); }

    // The even and the odd bytes, widened to 16 bits.
    struct Quads {
      __m128i even, odd;
    };
    static Quads LoadWeights(const int8_t* from) {
      const __m128i bytes = Load(from).v;
      return {_mm_srai_epi16(_mm_slli_epi16(bytes, 8), 8), _mm_srai_epi16(bytes, 8)};
    }
    static Quads SplatInputs(const uint8_t* from) {
      const __m128i bytes = _mm_shuffle_epi32(_mm_loadu_si32(from), 0);
      return {_mm_and_si128(bytes, _mm_set1_epi16(UINT8_MAX)), _mm_srli_epi16(bytes, 8)};
    }
    static Quads LoadTriples(const uint8_t* a, const uint8_t* b, const uint8_t* c, int count) {
      return {_mm_unpacklo_epi8(_mm_unpacklo_epi8(Four(a, count), Four(c, count)), _mm_setzero_si128()),
              LoadFirstBytes(b, count).v};
    }
    static Ints Dot(Quads inputs, Quads weights, Ints sum) {
      return sum + Ints{_mm_madd_epi16(inputs.even, weights.even)} + Ints{_mm_madd_epi16(inputs.odd, weights.odd)};
    }
  };
  static Ints Round(Sse2 a) { return {_mm_cvtps_epi32(a.v)}; }

  static Sse2 Splat(float x) { return Of(_mm_set1_ps(x)); }
  static Sse2 Load(const float* from) { return Of(_mm_loadu_ps(from)); }
  static Sse2 LoadFirst(const float* from, int count) {
    if (count == kLanes) return Load(from);
    return Of(_mm_setr_ps(count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0));
  }
  void Store(float* to) const { _mm_storeu_ps(to, v); }
  void StoreFirst(float* to, int count) const {
    if (count == kLanes) return Store(to);
    if ((count & 2) != 0) _mm_storeu_si64(to, _mm_castps_si128(v));
    if ((count & 1) != 0) _mm_store_ss(to + (count & 2), (count & 2) != 0 ? _mm_movehl_ps(v, v) : v);
  }

  Sse2 operator+(Sse2 b) const { return Of(_mm_add_ps(v, b.v)); }
  Sse2 operator-(Sse2 b) const { return Of(_mm_sub_ps(v, b.v)); }
  Sse2 operator*(Sse2 b) const { return Of(_mm_mul_ps(v, b.v)); }
  Sse2 operator/(Sse2 b) const { return Of(_mm_div_ps(v, b.v)); }
  static Sse2 MulAdd(Sse2 a, Sse2 b, Sse2 c) { return a * b + c; }
  static Sse2 Min(Sse2 a, Sse2 b) { return Of(_mm_min_ps(a.v, b.v)); }
  static Sse2 Max(Sse2 a, Sse2 b) { return Of(_mm_max_ps(a.v, b.v)); }
  static Sse2 Choose(__m128 mask, Sse2 a, Sse2 b) {
    return Of(_mm_or_ps(_mm_and_ps(mask, a.v), _mm_andnot_ps(mask, b.v)));
  }
  static Sse2 IfNegative(Sse2 a, Sse2 b, Sse2 c) { return Choose(_mm_cmplt_ps(a.v, _mm_setzero_ps()), b, c); }
  static Sse2 IfNan(Sse2 a, Sse2 b) { return Choose(_mm_cmpunord_ps(a.v, a.v), a, b); }
  static Sse2 ToExponent(Sse2 a) { return Of(_mm_castsi128_ps(_mm_slli_epi32(_mm_castps_si128(a.v), 23))); }
  static Sse2 Evens(Sse2 a, Sse2 b) { return Of(_mm_shuffle_ps(a.v, b.v, 0x88)); }
  static Sse2 Odds(Sse2 a, Sse2 b) { return Of(_mm_shuffle_ps(a.v, b.v, 0xDD)); }
};

}  // namespace kiln::kernels
#endif

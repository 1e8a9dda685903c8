#pragma once

#include <stdint.h>

#include "kernels/isa/plain_bytes.h"

#if defined(__wasm_simd128__) && !defined(KILN_PORTABLE)
#include <wasm_simd128.h>

#undef KILN_VECTOR
#define KILN_VECTOR Simd128

namespace kiln::kernels {

/// WebAssembly. It keeps to the operations that engines turn into one or two instructions on x86-64 and on AArch64.
struct Simd128 : PlainBytes<Simd128> {
  static constexpr int kLanes = 4;
  static constexpr int kTileRows = 4, kTileVectors = 2;  // The engine may have only 15 registers to give.
  static constexpr int kDotRows = 4, kDotVectors = 2;
  using Half = Simd128;
  v128_t v;

  static Simd128 Of(v128_t v) { return {{}, v}; }

  struct Ints {
    static constexpr int kInputOffset = 0;
    v128_t v;

    static Ints Splat(int32_t x) { return {wasm_i32x4_splat(x)}; }
    static Ints Load(const void* from) { return {wasm_v128_load(from)}; }
    static Ints LoadBytes(const uint8_t* from) { return LoadFirstBytes(from, kLanes); }
    static Ints LoadFirstBytes(const uint8_t* from, int count) {
      const v128_t bytes = count == kLanes ? wasm_v128_load32_zero(from) : wasm_u64x2_splat(ReadFirst(from, count));
      return {wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(bytes))};
    }
    void StoreBytes(uint8_t* to) const { StoreFirstBytes(to, kLanes); }
    void StoreFirstBytes(uint8_t* to, int count) const {
      const v128_t words = wasm_i16x8_narrow_i32x4(v, v), bytes = wasm_u8x16_narrow_i16x8(words, words);
      count == kLanes ? wasm_v128_store32_lane(to, bytes, 0) : WriteFirst(to, wasm_u32x4_extract_lane(bytes, 0), count);
    }
    Ints operator+(Ints b) const { return {wasm_i32x4_add(v, b.v)}; }
    Ints operator-(Ints b) const { return {wasm_i32x4_sub(v, b.v)}; }
    Ints operator*(Ints b) const { return {wasm_i32x4_mul(v, b.v)}; }
    Simd128 ToFloats() const { return Of(wasm_f32x4_convert_i32x4(v)); }

    // The even and the odd bytes, widened to 16 bits.
    struct Quads {
      v128_t even, odd;
    };
    static Quads LoadWeights(const int8_t* from) {
      const v128_t bytes = wasm_v128_load(from);
      return {wasm_i16x8_shr(wasm_i16x8_shl(bytes, 8), 8), wasm_i16x8_shr(bytes, 8)};
    }
    static Quads SplatInputs(const uint8_t* from) {
      const v128_t bytes = wasm_v128_load32_splat(from);
      return {wasm_u16x8_shr(wasm_i16x8_shl(bytes, 8), 8), wasm_u16x8_shr(bytes, 8)};
    }
    static Quads LoadTriples(const uint8_t* a, const uint8_t* b, const uint8_t* c, int count) {
      return {wasm_v128_or(LoadFirstBytes(a, count).v, wasm_i32x4_shl(LoadFirstBytes(c, count).v, 16)),
              LoadFirstBytes(b, count).v};
    }
    static Ints Dot(Quads inputs, Quads weights, Ints sum) {
      return sum + Ints{wasm_i32x4_dot_i16x8(inputs.even, weights.even)} +
             Ints{wasm_i32x4_dot_i16x8(inputs.odd, weights.odd)};
    }
  };
  /// As in Portable, since the conversion that saturates takes many instructions on x86-64.
  static Ints Round(Simd128 a) {
    const Simd128 rounder = Splat(0x1.8p23F);
    return Ints{(a + rounder).v} - Ints{rounder.v};
  }

  static Simd128 Splat(float x) { return Of(wasm_f32x4_splat(x)); }
  static Simd128 Load(const float* from) { return Of(wasm_v128_load(from)); }
  static Simd128 LoadFirst(const float* from, int count) {
    if (count == kLanes) return Load(from);
    return Of(wasm_f32x4_make(count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0));
  }
  void Store(float* to) const { wasm_v128_store(to, v); }
  void StoreFirst(float* to, int count) const {
    if (count == kLanes) return Store(to);
    if (count > 0) wasm_v128_store32_lane(to, v, 0);
    if (count > 1) wasm_v128_store32_lane(to + 1, v, 1);
    if (count > 2) wasm_v128_store32_lane(to + 2, v, 2);
  }

  Simd128 operator+(Simd128 b) const { return Of(wasm_f32x4_add(v, b.v)); }
  Simd128 operator-(Simd128 b) const { return Of(wasm_f32x4_sub(v, b.v)); }
  Simd128 operator*(Simd128 b) const { return Of(wasm_f32x4_mul(v, b.v)); }
  Simd128 operator/(Simd128 b) const { return Of(wasm_f32x4_div(v, b.v)); }
  static Simd128 MulAdd(Simd128 a, Simd128 b, Simd128 c) { return a * b + c; }
  // pmin and pmax give their first operand if either is NaN.
  static Simd128 Min(Simd128 a, Simd128 b) { return Of(wasm_f32x4_pmin(b.v, a.v)); }
  static Simd128 Max(Simd128 a, Simd128 b) { return Of(wasm_f32x4_pmax(b.v, a.v)); }
  static Simd128 IfNegative(Simd128 a, Simd128 b, Simd128 c) {
    return Of(wasm_v128_bitselect(b.v, c.v, wasm_f32x4_lt(a.v, Splat(0).v)));
  }
  static Simd128 IfNan(Simd128 a, Simd128 b) { return Of(wasm_v128_bitselect(a.v, b.v, wasm_f32x4_ne(a.v, a.v))); }
  static Simd128 ToExponent(Simd128 a) { return Of(wasm_i32x4_shl(a.v, 23)); }
  static Simd128 Evens(Simd128 a, Simd128 b) { return Of(wasm_i32x4_shuffle(a.v, b.v, 0, 2, 4, 6)); }
  static Simd128 Odds(Simd128 a, Simd128 b) { return Of(wasm_i32x4_shuffle(a.v, b.v, 1, 3, 5, 7)); }
};

}  // namespace kiln::kernels
#endif

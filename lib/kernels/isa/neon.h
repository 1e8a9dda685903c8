#pragma once

#include <stdint.h>
#include <string.h>

#include "kernels/isa/plain_bytes.h"

#if defined(__aarch64__) && defined(__ARM_NEON) && !defined(KILN_PORTABLE)
#include <arm_neon.h>

#undef KILN_VECTOR
#define KILN_VECTOR Neon

namespace kiln::kernels {

/// AArch64. int8 is several times as fast with the dot product extension.
struct Neon : PlainBytes<Neon> {
  static constexpr int kLanes = 4;
  static constexpr int kTileRows = 4, kTileVectors = 4;  // 16 accumulators leave room to load operands early.
  static constexpr int kDotRows = 4, kDotVectors = 4;
  using Half = Neon;
  float32x4_t v;

  static Neon Of(float32x4_t v) { return {{}, v}; }

  struct Ints {
    static constexpr int kInputOffset = 128;  // Both factors of sdot are signed.
    int32x4_t v;

    static Ints Splat(int32_t x) { return {vdupq_n_s32(x)}; }
    static Ints Load(const void* from) { return {vreinterpretq_s32_s8(vld1q_s8(static_cast<const int8_t*>(from)))}; }
    static uint8x16_t SplatFour(const uint8_t* from) {
      uint32_t four;
      memcpy(&four, from, sizeof(four));
      return vreinterpretq_u8_u32(vdupq_n_u32(four));
    }
    static Ints Widen(uint8x8_t bytes) { return {vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))}; }
    static Ints LoadBytes(const uint8_t* from) { return Widen(vget_low_u8(SplatFour(from))); }
    static Ints LoadFirstBytes(const uint8_t* from, int count) {
      return count == kLanes ? LoadBytes(from) : Widen(vcreate_u8(ReadFirst(from, count)));
    }
    uint32_t Bytes() const {
      const int16x4_t words = vmovn_s32(v);
      return vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(words, words))), 0);
    }
    void StoreBytes(uint8_t* to) const {
      const uint32_t four = Bytes();
      memcpy(to, &four, sizeof(four));
    }
    void StoreFirstBytes(uint8_t* to, int count) const {
      count == kLanes ? StoreBytes(to) : WriteFirst(to, Bytes(), count);
    }
    uint32x4_t Unsigned() const { return vreinterpretq_u32_s32(v); }
    Ints operator+(Ints b) const { return {vreinterpretq_s32_u32(vaddq_u32(Unsigned(), b.Unsigned()))}; }
    Ints operator-(Ints b) const { return {vreinterpretq_s32_u32(vsubq_u32(Unsigned(), b.Unsigned()))}; }
    Ints operator*(Ints b) const { return {vreinterpretq_s32_u32(vmulq_u32(Unsigned(), b.Unsigned()))}; }
    Neon ToFloats() const { return Of(vcvtq_f32_s32(v)); }

    static int8x16_t LoadWeights(const int8_t* from) { return vld1q_s8(from); }
    static int8x16_t SplatInputs(const uint8_t* from) {
      return vreinterpretq_s8_u8(veorq_u8(SplatFour(from), vdupq_n_u8(kInputOffset)));
    }
    static int8x16_t LoadTriples(const uint8_t* a, const uint8_t* b, const uint8_t* c, int count) {
      const auto load = [&](const uint8_t* from) {
        return count == kLanes ? SplatFour(from) : vreinterpretq_u8_u64(vdupq_n_u64(ReadFirst(from, count)));
      };
      const uint8x16_t third = load(c);
      const uint8x16_t bytes = vzip1q_u8(vzip1q_u8(load(a), third), vzip1q_u8(load(b), third));
      return vreinterpretq_s8_u8(veorq_u8(bytes, vdupq_n_u8(kInputOffset)));
    }
    static Ints Dot(int8x16_t inputs, int8x16_t weights, Ints sum) {
#ifdef __ARM_FEATURE_DOTPROD
      return {vdotq_s32(sum.v, inputs, weights)};
#else
      return sum + Ints{vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(inputs), vget_low_s8(weights))),
                                   vpaddlq_s16(vmull_high_s8(inputs, weights)))};
#endif
    }
  };
  static Ints Round(Neon a) { return {vcvtnq_s32_f32(a.v)}; }

  static Neon Splat(float x) { return Of(vdupq_n_f32(x)); }
  static Neon Load(const float* from) { return Of(vld1q_f32(from)); }
  static Neon LoadHalves(const uint16_t* from) { return Of(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)))); }
  static Neon LoadFirst(const float* from, int count) {
    if (count == kLanes) return Load(from);
    float32x4_t lanes = vdupq_n_f32(0);
    if (count > 0) lanes = vld1q_lane_f32(from, lanes, 0);
    if (count > 1) lanes = vld1q_lane_f32(from + 1, lanes, 1);
    if (count > 2) lanes = vld1q_lane_f32(from + 2, lanes, 2);
    return Of(lanes);
  }
  void Store(float* to) const { vst1q_f32(to, v); }
  void StoreFirst(float* to, int count) const {
    if (count == kLanes) return Store(to);
    if (count > 0) vst1q_lane_f32(to, v, 0);
    if (count > 1) vst1q_lane_f32(to + 1, v, 1);
    if (count > 2) vst1q_lane_f32(to + 2, v, 2);
  }

  Neon operator+(Neon b) const { return Of(vaddq_f32(v, b.v)); }
  Neon operator-(Neon b) const { return Of(vsubq_f32(v, b.v)); }
  Neon operator*(Neon b) const { return Of(vmulq_f32(v, b.v)); }
  Neon operator/(Neon b) const { return Of(vdivq_f32(v, b.v)); }
  static Neon MulAdd(Neon a, Neon b, Neon c) { return Of(vfmaq_f32(c.v, a.v, b.v)); }
  // Neither fmin nor fminnm gives its second operand for every NaN.
  static Neon Min(Neon a, Neon b) { return Of(vbslq_f32(vcltq_f32(a.v, b.v), a.v, b.v)); }
  static Neon Max(Neon a, Neon b) { return Of(vbslq_f32(vcgtq_f32(a.v, b.v), a.v, b.v)); }
  static Neon IfNegative(Neon a, Neon b, Neon c) { return Of(vbslq_f32(vcltzq_f32(a.v), b.v, c.v)); }
  static Neon IfNan(Neon a, Neon b) { return Of(vbslq_f32(vceqq_f32(a.v, a.v), b.v, a.v)); }
  static Neon ToExponent(Neon a) { return Of(vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(a.v), 23))); }
  static Neon Evens(Neon a, Neon b) { return Of(vuzp1q_f32(a.v, b.v)); }
  static Neon Odds(Neon a, Neon b) { return Of(vuzp2q_f32(a.v, b.v)); }
};

}  // namespace kiln::kernels
#endif

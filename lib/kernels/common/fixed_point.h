// The fixed-point arithmetic of TFLite's reference kernels. Qm.n is a number with m integer and n fractional bits.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/codes.h"

namespace kiln::kernels {

/// A requantisation multiplier and shift: the real factor value * 2^(shift - 31). The value's magnitude is at least
/// 2^30, unless it is 0 or a mean's division has been folded into it.
struct Multiplier {
  int32_t value, shift;
  KILN_FIELDS(value, shift)

  bool IsSound() const { return value != INT32_MIN && Within(-31, 31, shift); }
};

/// An output's zero point and clamp: a result is stored as clamp(result + zero, min, max).
struct StoredRange {
  int32_t zero, min, max;
  KILN_FIELDS(zero, min, max)

  bool IsOfBytes() const { return Within(0, UINT8_MAX, zero, min, max) && min <= max; }
  bool IsSound() const {
    return Within(INT16_MIN, INT16_MAX, zero) && min <= max && Within(-kWidest, kWidest, min, max);
  }
  [[gnu::always_inline]] constexpr int32_t Store(int32_t result) const {
    return (result < min - zero ? min - zero : result > max - zero ? max - zero : result) + zero;
  }

  static constexpr int32_t kWidest = INT32_MAX - UINT16_MAX;
};

[[gnu::always_inline]] static constexpr int32_t WrappingSum(int32_t a, int32_t b) {
  return static_cast<int32_t>(static_cast<uint32_t>(a) + static_cast<uint32_t>(b));
}

static constexpr int32_t SaturatingLeftShift(int32_t x, int bits) {
  return x > INT32_MAX >> bits   ? INT32_MAX
         : x < INT32_MIN >> bits ? INT32_MIN
                                 : static_cast<int32_t>(static_cast<uint32_t>(x) << bits);
}

/// x / 2^bits, with halves away from zero.
static constexpr int32_t RoundingRightShift(int32_t x, int bits) {
  const auto mask = static_cast<int32_t>((uint32_t{1} << bits) - 1);
  return (x >> bits) + ((x & mask) > (mask >> 1) + (x < 0 ? 1 : 0) ? 1 : 0);
}

/// a * b / 2^31, with halves rounded up, as Arm's SQRDMULH. They are not both INT32_MIN.
static constexpr int32_t RoundingDoublingHighProduct(int32_t a, int32_t b) {
  return static_cast<int32_t>((int64_t{a} * b + (1 << 30)) >> 31);
}

/// x * multiplier, rounded twice as in TFLite's MultiplyByQuantizedMultiplier, but with a saturating left shift.
static constexpr int32_t Rescale(int32_t x, Multiplier multiplier) {
  return multiplier.shift > 0 ? RoundingDoublingHighProduct(SaturatingLeftShift(x, multiplier.shift), multiplier.value)
                              : RoundingRightShift(RoundingDoublingHighProduct(x, multiplier.value), -multiplier.shift);
}

/// 2 / (1 + x) in Q2.29, for x in Q0.31 from 0 up to 1: three Newton-Raphson steps from the line 48/17 - 32/17 d.
static constexpr int32_t TwoOverOnePlus(int32_t x) {
  constexpr int32_t kOne = 1 << 29, kIntercept = 1515870810, kSlope = -1010580540;
  const int32_t half_denominator = x / 2 + (1 << 30);
  int32_t estimate = kIntercept + RoundingDoublingHighProduct(half_denominator, kSlope);
  for (int step = 0; step < 3; ++step) {
    const int32_t error = kOne - RoundingDoublingHighProduct(half_denominator, estimate);
    estimate += SaturatingLeftShift(RoundingDoublingHighProduct(estimate, error), 2);
  }
  return estimate;
}

/// The element types that ReadInteger and WriteInteger take, for the few kernels that serve several.
static constexpr bool IsStoredInteger(Element element) {
  return element == Element::kUInt8 || element == Element::kInt16 || element == Element::kInt32;
}

[[gnu::always_inline]] static inline int32_t ReadInteger(const void* array, Element element, ptrdiff_t index) {
  return element == Element::kUInt8   ? static_cast<const uint8_t*>(array)[index]
         : element == Element::kInt16 ? static_cast<const int16_t*>(array)[index]
                                      : static_cast<const int32_t*>(array)[index];
}

[[gnu::always_inline]] static inline void WriteInteger(void* array, Element element, ptrdiff_t index, int32_t value) {
  if (element == Element::kUInt8) static_cast<uint8_t*>(array)[index] = static_cast<uint8_t>(value);
  if (element == Element::kInt16) static_cast<int16_t*>(array)[index] = static_cast<int16_t>(value);
  if (element == Element::kInt32) static_cast<int32_t*>(array)[index] = value;
}

}  // namespace kiln::kernels

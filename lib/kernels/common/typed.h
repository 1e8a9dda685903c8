// Type dispatch for the kernels that take every element type. They serve indices, masks, shapes and float64, which are
// small or rare, so they are scalar code.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/common/axes.h"
#include "kernels/common/codes.h"
#include "kernels/common/loops.h"

// In standard form, an attribute in this place would belong to the lambda's type.
#ifdef __GNUC__
#define KILN_INLINE_LAMBDA __attribute__((always_inline))
#else
#define KILN_INLINE_LAMBDA
#endif

namespace kiln::kernels {

template <class T>
inline constexpr bool kIsFloat = static_cast<T>(0.5) != 0;

template <class T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < 1;

/// Of an integer type.
template <class T>
inline constexpr T kHighest = static_cast<T>(UINT64_MAX >> (64 - 8 * sizeof(T) + (kIsSigned<T> ? 1 : 0)));
template <class T>
inline constexpr T kLowest = static_cast<T>(~kHighest<T>);

template <class T>
constexpr bool IsNan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

/// Calls body(T{}) with the element's type. If `element` is a constant, as in generated source, no other is compiled.
template <class Body>
[[gnu::always_inline]] inline void WithType(Element element, const Body& body) {
  if (element == Element::kFloat32) return body(float{});
  if (element == Element::kFloat64) return body(double{});
  if (element == Element::kInt8) return body(int8_t{});
  if (element == Element::kInt16) return body(int16_t{});
  if (element == Element::kInt32) return body(int32_t{});
  if (element == Element::kInt64) return body(int64_t{});
  if (element == Element::kUInt16) return body(uint16_t{});
  if (element == Element::kUInt32) return body(uint32_t{});
  if (element == Element::kUInt64) return body(uint64_t{});
  body(uint8_t{});
}

/// The same for wrapping arithmetic, in which one unsigned type serves both signs.
template <class Body>
[[gnu::always_inline]] inline void WithWrappingType(Element element, const Body& body) {
  if (element == Element::kFloat32) return body(float{});
  if (element == Element::kFloat64) return body(double{});
  if (SizeOf(element) == 2) return body(uint16_t{});
  if (SizeOf(element) == 4) return body(uint32_t{});
  if (SizeOf(element) == 8) return body(uint64_t{});
  body(uint8_t{});
}

template <class Body>
void WithIntegerType(Element element, const Body& body) {
  WithType(element, [&](auto zero) {
    if constexpr (!kIsFloat<decltype(zero)>) body(zero);
  });
}

template <class Body>
void ForEachElement(const Loops& loops, const Body& body) {
  ForEachOuterIndex<void>(loops, 1, [&](ptrdiff_t a, ptrdiff_t b, ptrdiff_t out) {
    for (ptrdiff_t i = 0; i < loops.size[0]; ++i) {
      body(a + i * loops.stride[Loops::kA][0], b + i * loops.stride[Loops::kB][0],
           out + i * loops.stride[Loops::kOut][0]);
    }
  });
}

/// Calls body(element, index along the middle axis).
template <class Body>
void ForEachElement(const Axes& axes, const Body& body) {
  ptrdiff_t element = 0;
  for (int outer = 0; outer < axes.outer; ++outer) {
    for (int index = 0; index < axes.size; ++index) {
      for (int inner = 0; inner < axes.inner; ++inner) body(element++, index);
    }
  }
}

template <class T>
T Saturate(double value) {
  if (value >= static_cast<double>(kHighest<T>)) return kHighest<T>;
  if (value <= static_cast<double>(kLowest<T>)) return kLowest<T>;
  return IsNan(value) ? T{} : static_cast<T>(value);
}

/// Wraps on overflow. The divisor is not zero.
template <class T>
T ApplyToIntegers(BinaryOp op, T a, T b) {
  const auto x = static_cast<uint64_t>(+a);
  const auto y = static_cast<uint64_t>(+b);
  const bool negates = kIsSigned<T> && y == UINT64_MAX;  // Dividing the lowest value by -1 would trap.
  if (op == BinaryOp::kMin) return Least(a, b);
  if (op == BinaryOp::kMax) return Most(a, b);
  if (op == BinaryOp::kRemainder) return static_cast<T>(negates ? 0 : a % b);
  if (op == BinaryOp::kDiv) return negates ? static_cast<T>(0 - x) : static_cast<T>(a / b);
  return static_cast<T>(op == BinaryOp::kAdd ? x + y : op == BinaryOp::kSub ? x - y : x * y);
}

}  // namespace kiln::kernels

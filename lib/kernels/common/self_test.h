#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace kiln::kernels {

static inline void FillWithPattern(uint8_t* to, size_t bytes, const char* pattern, size_t length) {
  for (size_t at = 0; at < bytes; at += length) memcpy(to + at, pattern, bytes - at < length ? bytes - at : length);
}

/// Compares every `stride`th element with the next of `expected`.
template <class T, class Tolerance>
bool IsAsExpected(const uint8_t* output, size_t stride, const char* expected, size_t count, Tolerance tolerance) {
  for (size_t i = 0; i < count; ++i) {
    T got, wanted;
    memcpy(&got, output + i * stride * sizeof(T), sizeof(T));
    memcpy(&wanted, expected + i * sizeof(T), sizeof(T));
    const bool are_nan = got != got && wanted != wanted;  // NOLINT(misc-redundant-expression)
    if (got != wanted && !are_nan && !((got > wanted ? got - wanted : wanted - got) <= tolerance)) return false;
  }
  return true;
}

}  // namespace kiln::kernels

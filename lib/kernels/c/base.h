// The files of this folder are both C99 and C++17, since firmware in C takes them too.
#pragma once
// NOLINTBEGIN(modernize-*): this is C.

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/// Lists a struct's members, which .kiln files store and generated source sets by these names. Each is a 32-bit number,
/// a bool, a KILN_ENUM, a struct with fields of its own, or an array of those. A file leaves out what has its default
/// value, so a member may be added, but no name or default may change.
#ifdef __cplusplus
#define KILN_FIELDS(...)              \
  template <class Visit>              \
  void Fields(Visit& visit) {         \
    visit(#__VA_ARGS__, __VA_ARGS__); \
  }
namespace kiln::kernels {
#else
#define KILN_FIELDS(...)
#endif

/// Tests the bits, since the K210's SDK compiles with fast-math, under which isfinite is always true.
static inline bool IsFinite(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof(bits));
  return (bits >> 23 & 0xFF) != 0xFF;
}

/// How a byte stands for a real number: scale * (byte - zero_point).
typedef struct ByteEncoding {
  float scale;
  int32_t zero_point;
  KILN_FIELDS(scale, zero_point)
} ByteEncoding;

#ifdef __cplusplus
}  // namespace kiln::kernels
#endif
// NOLINTEND(modernize-*)

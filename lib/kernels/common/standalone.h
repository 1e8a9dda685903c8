// What generated source starts with: the rules of its arithmetic, and how its steps reach their memory.
#pragma once

// Integer results are the same on every processor only if each float operation is rounded as it is written.
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(_M_FP_FAST)
#error "compile this file without -ffast-math, -Ofast and -ffinite-math-only"
#elif defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error \
    "compile this file without -funsafe-math-optimizations, -fassociative-math, -freciprocal-math and -fno-signed-zeros"
#elif defined(__FLT_EVAL_METHOD__) && (__FLT_EVAL_METHOD__ == 2 || __FLT_EVAL_METHOD__ < 0)
#error "x87 arithmetic keeps more bits than a float has; compile this file with -msse2 -mfpmath=sse"
#endif
static_assert(sizeof(1.0) == sizeof(double), "compile this file without -fsingle-precision-constant");
#if defined(__clang__)
// Clang does not reveal its other unsafe-math flags, but lets a file undo them.
#if defined(__x86_64__) || defined(__aarch64__)
#pragma float_control(precise, on)
#endif
#pragma clang fp reassociate(off) contract(off)
#pragma clang diagnostic ignored "-Woverlength-strings"
#else
#pragma GCC optimize("fp-contract=off", "tree-vectorize")
#pragma GCC diagnostic ignored "-Wpsabi"
#endif
// A model calls only some of what a kernel file holds.
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-const-variable"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the weights are stored for a little-endian processor"
#endif

#if defined(__unix__) || defined(__APPLE__) || defined(_WIN32)
#define KILN_HAS_FENV
#include <fenv.h>
#endif

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace kiln::kernels {

template <class Byte>
struct Address {
  Byte* bytes;
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(bytes);
  }
};
using Source = Address<const uint8_t>;
using Place = Address<uint8_t>;

struct Memory {
  uint8_t* arena_start;
  const uint8_t* weights_start;
  Place arena(std::size_t offset) const {
    uint8_t* bytes = arena_start + offset;
#ifdef __GNUC__
    // Hides that buffers share a base. Otherwise GCC may address one as a multiple of another from a base of zero,
    // take that for a null pointer, and drop the whole step.
    __asm__("" : "+r"(bytes));
#endif
    return {bytes};
  }
  Source weights(std::size_t offset) const { return {weights_start + offset}; }
};

static inline bool IsAligned(const void* pointer, std::size_t alignment) {
  return pointer != nullptr && reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0;
}

static inline bool IsTrue(const uint8_t* condition) { return *condition != 0; }

static inline void Move(void* to, const void* from, std::size_t bytes) {
  if (to != from && to != nullptr && bytes > 0) std::memmove(to, from, bytes);
}

// The steps need rounding to nearest. Where the C library cannot be relied on to set that, another mode fails the run.
struct FloatEnvironment {
#ifdef KILN_HAS_FENV
  FloatEnvironment() { fegetenv(&callers), fesetenv(FE_DFL_ENV); }
  ~FloatEnvironment() { fesetenv(&callers); }
  fenv_t callers;
#endif
  bool rounds_to_nearest() const {
    const volatile float tiny = 1e-10F;
    return 1 + tiny == 1 - tiny;
  }
};

}  // namespace kiln::kernels

// What generated source starts with: what it asks of the compiler, and how its steps reach their memory.
#pragma once

#if (defined(_MSVC_LANG) ? _MSVC_LANG : __cplusplus) < 201703L
#error "this file is C++17; compile it with -std=c++17 or later"
#endif

#if defined(__unix__) || defined(__APPLE__) || defined(_WIN32)
#define KILN_HAS_OPERATING_SYSTEM
#endif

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
#ifndef KILN_HAS_OPERATING_SYSTEM
// A small C library's memcpy and memset go a byte at a time, so loops must not become calls of them.
#pragma GCC optimize("no-tree-loop-distribute-patterns")
#endif
#endif
// A model calls only some of what a kernel file holds.
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-const-variable"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the weights are stored for a little-endian processor"
#endif

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef KILN_WEIGHTS_SECTION
#define KILN_IN_WEIGHTS_SECTION [[gnu::section(KILN_WEIGHTS_SECTION)]]
#else
#define KILN_IN_WEIGHTS_SECTION
#endif

#ifdef KILN_STEP_HOOK
extern "C" void KILN_STEP_HOOK(int step, const char* name, int is_done);
#define KILN_CALL_HOOK(step, name, is_done) ::KILN_STEP_HOOK(step, name, is_done)
#else
#define KILN_CALL_HOOK(step, name, is_done)
#endif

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
  Place arena(size_t offset) const {
    uint8_t* bytes = arena_start + offset;
#ifdef __GNUC__
    // Hides that buffers share a base. Otherwise GCC may address one as a multiple of another from a base of zero,
    // take that for a null pointer, and drop the whole step.
    __asm__("" : "+r"(bytes));
#endif
    return {bytes};
  }
  Source weights(size_t offset) const { return {weights_start + offset}; }
};

static inline bool IsAligned(const void* pointer, size_t alignment) {
  return pointer != nullptr && reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

static inline bool IsTrue(const uint8_t* condition) { return *condition != 0; }

}  // namespace kiln::kernels

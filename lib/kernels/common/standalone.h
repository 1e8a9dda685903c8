// What generated source starts with: what it asks of the compiler, and the macros by which firmware adapts it.
#pragma once

#if (defined(_MSVC_LANG) ? _MSVC_LANG : __cplusplus) < 201703L
#error "this file is C++17; compile it with -std=c++17 or later"
#endif

#if defined(__unix__) || defined(__APPLE__) || defined(_WIN32)
#define KILN_HAS_OPERATING_SYSTEM
#endif

#if defined(__clang__)
#pragma clang diagnostic ignored "-Woverlength-strings"
#elif defined(_MSC_VER)
#if _MSC_VER < 1930
#error "the weights are too long a string for this compiler; use Visual Studio 2022 or later"
#endif
// GCC's pragmas and attributes are only hints here, and the kernels narrow numbers that they know to fit.
#pragma warning(disable : 4068 5030 4244 4267 4505 4702)
#else
#pragma GCC diagnostic ignored "-Wpsabi"
// With -fipa-ra, GCC 12 leaves out some vzeroupper, which slows the SSE code that runs next. In Thumb-1 it gives wrong
// code, since it misses registers that an epilogue clobbers. It is off there, but any optimize pragma turns it back on.
#if defined(__AVX__) || (defined(__thumb__) && !defined(__thumb2__))
#pragma GCC optimize("no-ipa-ra")
#endif
// Nothing here throws, but GCC would still link the C++ library's unwinder. The pragma hinders inlining on RISC-V,
// where only unoptimised code needs it.
#if defined(__cpp_exceptions) && !(defined(__riscv) && defined(__OPTIMIZE__))
#include <math.h>  // Before the pragma, since libstdc++'s has try blocks.
#pragma GCC optimize("no-exceptions")
#endif
#endif
// A model calls only some of what a kernel file holds.
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-const-variable"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the weights are stored for a little-endian processor"
#endif

#ifdef KILN_WEIGHTS_SECTION
#define KILN_IN_WEIGHTS_SECTION [[gnu::section(KILN_WEIGHTS_SECTION)]]
#else
#define KILN_IN_WEIGHTS_SECTION
#endif

#ifdef KILN_STEP_HOOK
extern "C" [[gnu::nothrow]] void KILN_STEP_HOOK(int step, const char* name, int is_done);
#define KILN_CALL_HOOK(step, name, is_done) ::KILN_STEP_HOOK(step, name, is_done)
#else
#define KILN_CALL_HOOK(step, name, is_done)
#endif

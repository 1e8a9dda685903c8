#pragma once

#if (defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))) && !defined(KILN_PORTABLE)
#define KILN_X86
// MSVC has no macros for FMA and F16C, which its /arch:AVX2 includes.
#if defined(__AVX2__) && (defined(__FMA__) || (defined(_MSC_VER) && !defined(__clang__)))
#define KILN_AVX2
#endif
// On Windows GCC cannot align the stack for AVX, yet spills with aligned moves (its bug 54412), unless the assembler is
// given -muse-unaligned-vector-move.
#if defined(__MINGW64__) && !defined(__clang__) && !defined(KILN_SPILLS_UNALIGNED)
#undef KILN_AVX2
#endif

// GCC 12's own AVX-512 intrinsics set off these warnings.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

// Has GCC compute a vector here, and keep it in a register.
#ifdef __GNUC__
#define KILN_PIN(vector) asm("" : "+v"(vector))
#else
#define KILN_PIN(vector)
#endif
#endif

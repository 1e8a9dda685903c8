// What generated source needs if any of its steps computes in float.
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
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#elif !defined(__riscv) || defined(__riscv_flen)  // On RISC-V it hinders inlining, and with no FPU nothing is fused.
#pragma GCC optimize("fp-contract=off", "tree-vectorize")
#endif

#ifdef KILN_HAS_OPERATING_SYSTEM
#include <fenv.h>
#endif

#include <math.h>

namespace kiln::kernels {

inline bool RoundsToNearest() {
  const volatile float tiny = 1e-10F;
  return 1 + tiny == 1 - tiny;
}

// The steps need rounding to nearest. Where the C library cannot be relied on to set that, another mode fails the run.
// No destructor restores the caller's mode, since its landing pad would need the C++ library.
template <class Steps>
bool RunRoundingToNearest(Steps steps) {
#ifdef KILN_HAS_OPERATING_SYSTEM
  fenv_t callers;
  fegetenv(&callers);
#if defined(__MINGW64__) && defined(__x86_64__)  // Its fesetenv reaches only the x87.
  const unsigned callers_mxcsr = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(0x1F80);
#endif
  fesetenv(FE_DFL_ENV);
  const bool succeeded = RoundsToNearest() && steps();
  fesetenv(&callers);
#if defined(__MINGW64__) && defined(__x86_64__)
  __builtin_ia32_ldmxcsr(callers_mxcsr);
#endif
  return succeeded;
#else
  return RoundsToNearest() && steps();
#endif
}

}  // namespace kiln::kernels

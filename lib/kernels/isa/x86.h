#pragma once

#if defined(__x86_64__) && !defined(KILN_PORTABLE)
// GCC 12's own AVX-512 intrinsics set off these warnings.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

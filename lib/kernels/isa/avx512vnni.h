#pragma once

#include "kernels/isa/avx512.h"

#if defined(KILN_AVX512) && defined(__AVX512VNNI__)
#undef KILN_VECTOR
#define KILN_VECTOR Zmm<true>
#endif

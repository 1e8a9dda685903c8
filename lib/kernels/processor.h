// KILN_PROCESSOR_HAS(feature) tells what the processor that is running has. Features have the compiler's names on x86,
// and those of Linux's HWCAP_ bits on AArch64.
#pragma once

#if defined(__x86_64__)
#define KILN_PROCESSOR_HAS(feature) (__builtin_cpu_supports(#feature) != 0)
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#define KILN_PROCESSOR_HAS(feature) ((getauxval(AT_HWCAP) & HWCAP_##feature) != 0)
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
#define KILN_PROCESSOR_HAS(feature) true
#else
#define KILN_PROCESSOR_HAS(feature) false
#endif

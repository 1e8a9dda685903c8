#include "runtime/cpu/instruction_sets.h"

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace kiln::cpu {

std::vector<const kernels::KernelSet*> UsableKernelSets() {
  std::vector<const kernels::KernelSet*> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512vnni")) sets.push_back(&kernels::kAvx512VnniKernels);
    sets.push_back(&kernels::kAvx512Kernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(&kernels::kAvx2Kernels);
#elif defined(__aarch64__) && defined(__linux__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) sets.push_back(&kernels::kNeonKernels);
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
  sets.push_back(&kernels::kNeonKernels);
#endif
  sets.push_back(&kernels::kPortableKernels);
  return sets;
}

}  // namespace kiln::cpu

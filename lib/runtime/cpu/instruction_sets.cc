#include "runtime/cpu/instruction_sets.h"

namespace kiln::cpu {

std::vector<const kernels::KernelSet*> UsableKernelSets() {
  std::vector<const kernels::KernelSet*> sets;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(&kernels::kAvx2Kernels);
#endif
  sets.push_back(&kernels::kPortableKernels);
  return sets;
}

}  // namespace kiln::cpu

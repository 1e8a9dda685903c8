#pragma once

#include <vector>

#include "kernels/kernel_set.h"

namespace kiln::cpu {

/// The kernel sets that this processor runs, fastest first.
std::vector<const kernels::KernelSet*> UsableKernelSets();

}  // namespace kiln::cpu

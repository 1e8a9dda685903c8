// Turns steps into calls of their kernels.
#pragma once

#include <string>

#include "kiln/base/plan.h"
#include "source/kernel_text.h"
#include "targets/cpu/options.h"

namespace kiln::cpu {

/// Gives a function for each step, and `bool RunSteps(Memory)`, which calls them in order. The files that those need
/// are added to `kernels`.
StatusOr<std::string> WriteSteps(const Plan& plan, const CpuOptions& options, KernelText& kernels);

}  // namespace kiln::cpu

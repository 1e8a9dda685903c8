// Turns steps into calls of the kernels: the same calls that lib/runtime/cpu binds.
#pragma once

#include <string>

#include "kiln/base/plan.h"

namespace kiln::cpu {

struct StepCode {
  /// A function for each step, and `bool RunSteps(Memory)`, which calls them in order.
  std::string text;
  /// The initialiser of kForms.
  std::string forms;
};

StatusOr<StepCode> WriteSteps(const Plan& plan);

/// Where a buffer is, as an expression on the Memory `m` that converts to any pointer.
std::string AddressOf(const Buffer& buffer);

}  // namespace kiln::cpu

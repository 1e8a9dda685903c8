#pragma once

#include <span>
#include <string>

#include "kiln/base/plan.h"

namespace kiln::cpu {

/// The statements of one run: the steps' calls in the branches and loops that govern them, and the carrying of state.
/// There is a call for each step, which is empty if nothing runs.
std::string WriteFlow(const Plan& plan, std::span<const std::string> calls);

}  // namespace kiln::cpu

// Estimates the flash, RAM and stack that a plan needs on a microcontroller, as generated source.
#pragma once

#include "kiln/base/plan.h"
#include "kiln/ir/target_settings.h"

namespace kiln::cpu {

bool IsIntegerOnly(const Plan& plan);

/// Records in the plan's NetInfo its footprint, and which steps use floating point. Fails if it is over a limit.
Status DescribeNeeds(Plan& plan, const TargetSettings& settings);

}  // namespace kiln::cpu

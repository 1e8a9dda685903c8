// What a plan, as generated source, needs of a microcontroller.
#pragma once

#include "kiln/base/plan.h"
#include "kiln/ir/target_settings.h"

namespace kiln::cpu {

bool IsIntegerOnly(const Plan& plan);

/// Adds to the plan's NetInfo where floating point is left, and its footprint. It refuses one that is over a limit.
Status DescribeNeeds(Plan& plan, const TargetSettings& settings);

}  // namespace kiln::cpu

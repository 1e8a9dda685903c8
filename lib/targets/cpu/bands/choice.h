#pragma once

#include "kiln/ir/schedule.h"

namespace kiln::cpu {

/// Merges layers into steps that run in bands of rows: where that is faster, or is needed to fit the settings' memory.
/// If nothing fits the limit, the schedule is the smallest one found.
Status RunLayersInBands(Schedule& schedule, const TargetSettings& settings, bool for_speed_too);

}  // namespace kiln::cpu

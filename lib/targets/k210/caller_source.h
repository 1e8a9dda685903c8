#pragma once

#include "kiln/ir/target.h"

namespace kiln::k210 {

/// NAME_pipeline.h and .c, with the steps that a kmodel leaves to the firmware. There are none if it leaves none.
StatusOr<std::vector<Companion>> WriteCallerSource(const Plan& plan, const TargetSettings& settings);

}  // namespace kiln::k210

#pragma once

#include "kiln/ir/target.h"

namespace kiln::pipeline {

/// NAME_pipeline.h and .c, with the steps that a file leaves to its firmware. There are none if it leaves none.
StatusOr<std::vector<Companion>> WriteCallerSource(const Plan& plan, const TargetSettings& settings);

}  // namespace kiln::pipeline

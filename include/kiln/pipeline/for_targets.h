// What a target can do about the steps around a network, whether it runs them or leaves them to its firmware.
#pragma once

#include "kiln/ir/target.h"

namespace kiln::pipeline {

/// A pass for kAdapted. It points a detector at the tensors that its heads are only copied or dequantised from, so that
/// neither is done for cells that do not pass.
Pass ReadHeadsAtSource();

/// A Format's write_companions: NAME_pipeline.h and .c, with the steps that a file leaves to its firmware, the
/// carrying of state among them. There are none if it leaves none.
StatusOr<std::vector<Companion>> WriteCallerSource(const Plan& plan, const TargetSettings& settings);

}  // namespace kiln::pipeline

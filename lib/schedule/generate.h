#pragma once

#include "kiln/base/plan.h"
#include "kiln/ir/graph.h"
#include "kiln/ir/target.h"

namespace kiln {

/// Converts each node of an adapted graph, orders the layers and places every buffer. A copy out of a device's memory
/// comes right after the step that wrote its source, so a format may merge the two. The plan's info has everything but
/// the format and the bit width.
StatusOr<Plan> GeneratePlan(const Graph& graph, const Machine& machine, const TargetSettings& settings);

/// Turns the plan's state into extra inputs and outputs, for a target that does not keep state.
void PassState(Plan& plan);

}  // namespace kiln

// The last part of generating a plan: from layers in their final order to steps over buffers at fixed offsets.
#pragma once

#include <utility>
#include <vector>

#include "kiln/base/plan.h"
#include "kiln/ir/ops/control.h"
#include "kiln/ir/schedule.h"

namespace kiln {

/// What a graph is compiled as: the network, a branch, or the body of `loop`.
struct PlanningContext {
  const Machine& machine;
  const TargetSettings& settings;
  bool is_body = false;
  const Loop* loop = nullptr;
};

/// The graph's state, and the loop-carried values if it is the body of `loop`. Each comes with its next value.
std::vector<std::pair<const Value*, const Value*>> CarriedValues(const Graph& graph, const Loop* loop);

/// Plans the schedule's memory, checks that against the limits, and pools the constants.
StatusOr<Plan> AssemblePlan(const Schedule& schedule, const Graph& graph, const PlanningContext& context);

}  // namespace kiln

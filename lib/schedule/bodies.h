// The body of a branch or loop is planned as a network of its own. To the graph around it, its memory is scratch.
#pragma once

#include <functional>
#include <vector>

#include "kiln/base/plan.h"
#include "kiln/ir/graph.h"

namespace kiln {

/// Stands as the command of a branch or loop until its bodies' steps are spliced into the plan.
struct PlannedBodies final : Command {
  explicit PlannedBodies(Op its_op) : op(std::move(its_op)) {}

  Op op;
  /// Parallel to BodiesOf(op). Loop-carried values are the state of the body's plan.
  std::vector<Plan> plans;

  /// Only one branch runs, so they share their memory.
  int64_t BytesIn(size_t space) const;
};

/// Appends the steps of a branch or loop: a Control, and then the body's, for each body. `whole` and `info` describe
/// the node as one step. `place` relocates a buffer of a body's plan into `plan`.
void AppendControlSteps(const PlannedBodies& bodies, const Step& whole, const StepInfo& info,
                        const std::function<Buffer(const Plan& body, const Buffer&)>& place, Plan& plan);

}  // namespace kiln

// A body is planned as a network is, in memory of its own. To the graph around it, that memory is scratch.
#pragma once

#include <functional>
#include <vector>

#include "kiln/base/plan.h"
#include "kiln/ir/graph.h"

namespace kiln {

/// The command of a branch or loop until its steps join the plan.
struct PlannedBodies final : Command {
  explicit PlannedBodies(Op its_op) : op(std::move(its_op)) {}

  Op op;
  /// Parallel to BodiesOf(op). A loop's carried values are its body's state.
  std::vector<Plan> plans;

  /// Only one branch runs, so they share their memory.
  int64_t BytesIn(size_t space) const;
};

/// Appends the steps of a branch or loop: a Control, and then the body's, for each body. `whole` and `info` describe
/// the node as one step. `place` gives where a buffer of one of the bodies' plans is in `plan`.
void AppendControlSteps(const PlannedBodies& bodies, const Step& whole, const StepInfo& info,
                        const std::function<Buffer(const Plan& body, const Buffer&)>& place, Plan& plan);

}  // namespace kiln

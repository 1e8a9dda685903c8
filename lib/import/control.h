// Branches and loops, for every importer. A body is built in the main graph, where it can read any value, and is then
// outlined into a graph of its own. A function that builds one may be called several times.
#pragma once

#include <functional>

#include "import/builder.h"

namespace kiln {

using BranchBuilder = std::function<StatusOr<Values>()>;

/// With a constant condition, only that branch is built. A branch that is invalid for these shapes fails the runs that
/// take it.
StatusOr<Values> BuildIf(ModelBuilder& builder, const Built& condition, const BranchBuilder& then_branch,
                         const BranchBuilder& else_branch);

struct Iteration {
  Values carried;
  /// Scan outputs: each is one row of a result that is stacked over the iterations.
  Values rows;
  /// One bool, which says whether another iteration follows. Null for true.
  Value* goes_on = nullptr;
};
/// `index` is a scalar int64.
using IterationBuilder = std::function<StatusOr<Iteration>(Value* index, const Values& carried)>;

struct LoopStart {
  Values carried;
  /// One integer and one bool. Null stands for no limit, and for true.
  Value* max_trip_count = nullptr;
  Value* condition = nullptr;
};

/// Gives the final loop-carried values, and then the stacked rows. Loop-invariant values are not carried, so constants
/// stay constants. Induction variables become functions of the index, from which the trip count may follow. If shapes
/// depend on the iteration, the loop is unrolled.
StatusOr<Values> BuildLoop(ModelBuilder& builder, const LoopStart& start, const IterationBuilder& body);

/// A loop over the rows of `sequence`, perhaps from the last to the first. `step` takes the row and its index. Rows are
/// stacked in the order of the sequence.
using StepBuilder = std::function<StatusOr<Iteration>(Value* row, Value* time, const Values& carried)>;
StatusOr<Values> BuildScan(ModelBuilder& builder, Value* sequence, bool backwards, const Values& carried,
                           const StepBuilder& step);

/// `list` with its row number `index` replaced by `row`, whose axis 0 has size 1. In a loop that fills a list in order,
/// this becomes a stacked result.
Built WithRow(ModelBuilder& builder, Value* list, const Built& index, const Built& row);

}  // namespace kiln

// Target-independent rewrites. Each keeps the graph's results, up to float rounding.
#pragma once

#include "kiln/ir/pass.h"

namespace kiln {

Pass EliminateDeadCode();

/// Evaluates every node whose operands are all constants.
Pass FoldConstants();

/// Moves transposes towards the outputs until they meet and cancel, and drops or merges reshapes, slices, pads and
/// concats that move nothing. This is also how a target assigns layouts: it wraps its ops in the transposes that they
/// need, and then runs this.
Pass SimplifyLayout();

/// All of the above, and the fusion of batch norms, pads and activations into the ops beside them, to a fixed point.
Pass Optimize();

}  // namespace kiln

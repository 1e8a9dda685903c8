// Target-independent rewrites. Each keeps the graph's results, up to float rounding.
#pragma once

#include "kiln/ir/pass.h"

namespace kiln {

Pass EliminateDeadCode();

/// Evaluates every node whose operands are all constants.
Pass FoldConstants();

/// Merges nodes that apply the same op to the same values, and equal constants.
Pass EliminateCommonSubexpressions();

/// Moves transposes and reshapes towards the outputs until they meet and cancel, and drops or merges reshapes, slices,
/// pads and concats that move nothing. This is also how a target assigns layouts: it wraps its ops in the transposes
/// that they need, and then runs this.
Pass SimplifyLayout();

/// All of the above, to a fixed point. It also recognises decomposed activations and layer norms, and fuses scales,
/// shifts, pads, clamps and quantisation into the neighbouring ops.
Pass Optimize();

/// Recognises SiLU, hard-swish and GELU in a quantised model, where each of their parts is rounded. It drops those
/// roundings, so it is only for a device that approximates such functions anyway.
Pass RecognizeRoundedActivations();

/// For a target that has the op Recurrent: finds LSTM and GRU cells, and loops over one such cell or a plain RNN cell.
/// It ends with HoistProducts for the loops that are left.
Pass RecognizeRecurrentLayers();

/// Hoists a dense layer on each row of a sequence out of the loop over those rows, as one batched matrix product.
Pass HoistProducts();

/// For a machine without control flow: unrolls each loop whose trip count is known. With `selects` it also does
/// if-conversion: both branches of each If run, and a Select picks between their results.
Pass FlattenControlFlow(bool selects = true);

}  // namespace kiln

// Narrow weights: the float16, int8 and int4 weights of float layers, which stay compressed in the program.
#pragma once

#include "kernels/common/narrow_weights.h"
#include "kiln/ir/pass.h"

namespace kiln::cpu {

/// How constant float weights of [filters, inputs, taps...] can stay narrow. Its format is float32 if they cannot.
kernels::NarrowWeights NarrowFormOf(const Tensor& weights);

/// Returns `head` followed by the panels of weights that have a narrow form. Each group starts a new panel.
StatusOr<Tensor> PackNarrow(const Tensor& weights, int64_t groups, const Tensor& head = {});

/// Widens all narrow weights at compile time, for a machine that has flash to spare but no RAM for scratch.
Pass WidenWeights();

}  // namespace kiln::cpu

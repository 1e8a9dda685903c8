// Keeps float16, int8 and int4 weights of float layers so in the program.
#pragma once

#include "kernels/common/narrow_weights.h"
#include "kiln/ir/pass.h"

namespace kiln::cpu {

/// How constant float weights of [filters, inputs, taps...] can stay narrow. Its format is float32 if they cannot.
kernels::NarrowWeights NarrowFormOf(const Tensor& weights);

/// `head`, and then the panels of weights that have a narrow form. Each of their groups starts a panel.
StatusOr<Tensor> PackNarrow(const Tensor& weights, int64_t groups, const Tensor& head = {});

/// Makes all narrow weights plain floats, for a machine with less RAM to spare than flash.
Pass WidenWeights();

}  // namespace kiln::cpu

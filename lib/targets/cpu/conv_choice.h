// Algorithm selection for convolutions. It does not depend on the machine that compiles.
#pragma once

#include "kernels/common/conv_params.h"
#include "kiln/ir/schedule.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {

/// These two select the kernel and the layout of its constants. ChoosePacking assumes constant weights.
kernels::Packing ChoosePacking(const ConvNhwc& conv, const TensorType& weights);
kernels::Requantization ChooseRequantization(const TensorType& weights);

/// False if a weight is infinite or NaN, or if all are integers: integer inputs must then give exact results, which the
/// transforms would round.
bool SuitsWinograd(const Tensor& weights);

/// Keeps a float layer's narrow weights compressed, if the model has them so. Call it once the packing is chosen.
void KeepNarrow(const Tensor& weights, kernels::ConvParams& params);

/// Trades speed for memory: Winograd layers become direct ones, with as little as a quarter of the weights, and narrow
/// weights are widened one panel at a time.
void UseLeastScratch(Schedule& schedule);

}  // namespace kiln::cpu

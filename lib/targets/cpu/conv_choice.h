// The rules that choose how a convolution runs. They do not look at the machine that compiles.
#pragma once

#include "kernels/common/conv_params.h"
#include "kiln/ir/schedule.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {

/// These two settle the kernel, and how its constants are laid out. The packing is for constant weights.
kernels::Packing ChoosePacking(const ConvNhwc& conv, const TensorType& weights);
kernels::Requantization ChooseRequantization(const TensorType& weights);

/// Not if one is infinite or NaN, nor if all are whole numbers, whose sums of whole numbers must come out exact.
bool SuitsWinograd(const Tensor& weights);

/// Has a float layer, whose packing is chosen, store its weights as narrow as the model does.
void KeepNarrow(const Tensor& weights, kernels::ConvParams& params);

/// Makes each Winograd layer a direct one, which needs a quarter of the weights, and widens one panel at a time.
void UseLeastScratch(Schedule& schedule);

}  // namespace kiln::cpu

// The rules that choose how a convolution runs. They do not look at the machine that compiles.
#pragma once

#include "kernels/conv_params.h"
#include "kiln/ir/schedule.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {

/// For constant weights.
kernels::ConvMethod ChooseMethod(const ConvNhwc& conv, const TensorType& weights);

/// Not if one is infinite or NaN, nor if all are whole numbers, whose sums of whole numbers must come out exact.
bool SuitsWinograd(const Tensor& weights);

/// Makes each Winograd layer a direct one, which has no scratch memory and needs a quarter of the weights.
void AvoidWinograd(Schedule& schedule);

inline bool ReadsWholeOperand(NodeRef<ConvNhwc> conv) {
  const StridedView& view = conv->input;
  return view.shape == conv.input()->shape() && view.strides == Strides(view.shape);
}

}  // namespace kiln::cpu

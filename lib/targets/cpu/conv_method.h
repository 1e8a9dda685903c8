// The rules that choose how a convolution runs. They look at shapes alone, and not at the machine that compiles.
#pragma once

#include "kernels/conv_params.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {

/// For constant weights.
kernels::ConvMethod ChooseMethod(const ConvNhwc& conv, const TensorType& weights);

inline bool ReadsWholeOperand(NodeRef<ConvNhwc> conv) {
  const StridedView& view = conv->input;
  return view.shape == conv.input()->shape() && view.strides == Strides(view.shape);
}

}  // namespace kiln::cpu

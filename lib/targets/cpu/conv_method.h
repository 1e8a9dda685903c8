// The rules that choose how a convolution runs. They look at shapes alone, and not at the machine that compiles.
#pragma once

#include "kernels/conv_params.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {

/// For constant weights.
kernels::ConvMethod ChooseMethod(const ConvNhwc& conv, const TensorType& weights);

/// Whether the map that a convolution makes should go to the next layer in bands.
bool IsWorthBands(const ConvNhwc& conv, const TensorType& weights, const TensorType& map);
int32_t BandRows(const kernels::ConvParams& first);

inline bool ReadsWholeOperand(NodeRef<ConvNhwc> conv) {
  const StridedView& view = conv->input;
  return view.shape == conv.input()->shape() && view.strides == Strides(view.shape);
}

}  // namespace kiln::cpu

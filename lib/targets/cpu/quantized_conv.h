#pragma once

#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// For an op with weights: whether its input, weights and result are all bytes in a form that the kernels take.
bool HasQuantizedConvForm(const Node& node);

/// `params` is what the float kernel would be given.
StatusOr<Layer> QuantizedConvLayer(const Node& node, const kernels::ConvParams& params, bool depthwise);

}  // namespace kiln::cpu

#pragma once

#include "kernels/common/conv_params.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {

/// What packing needs to know of a convolution. The types are those of its feature maps.
struct ConvParts {
  const Tensor& weights;  // [O, inputs, taps...]
  const Tensor& bias;
  Range clamp;
  const Epilogue& epilogue;
  TensorType input, residual, output;
};

/// Packs the constants as kernels/common/packing.h describes for the packing and requantisation of `params`, and sets
/// its epilogue and zero points. Winograd's filters stay untransformed.
StatusOr<Tensor> PackConstants(const ConvParts& parts, kernels::ConvParams& params);
/// For a float layer, packs only the table of biases and epilogue rows.
StatusOr<Tensor> PackTable(const ConvParts& parts, kernels::ConvParams& params);

}  // namespace kiln::cpu

#pragma once

#include "kernels/common/conv_params.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {

/// What one convolution is made of. The types are those of its maps.
struct ConvParts {
  const Tensor& weights;  // [O, inputs, taps...]
  const Tensor& bias;
  Range clamp;
  const Epilogue& epilogue;
  TensorType input, residual, output;
};

/// Packs the constants as kernels/common/packing.h describes for the packing and requantisation of `params`, and fills
/// in the rest that depends on them. Winograd's filters stay plain.
StatusOr<Tensor> PackConstants(const ConvParts& parts, kernels::ConvParams& params);
/// The same without the weights, for a float layer.
StatusOr<Tensor> PackTable(const ConvParts& parts, kernels::ConvParams& params);

}  // namespace kiln::cpu

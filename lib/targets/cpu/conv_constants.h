#pragma once

#include "kernels/conv_params.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {

/// What one convolution is made of. The types are those of its maps.
struct ConvParts {
  const Tensor& weights;  // [O, inputs, taps...]
  const Tensor& bias;
  Range clamp;
  const Tail& tail;
  TensorType input, residual, output;
};

/// Packs the constants as kernels/packing.h describes, and fills in the epilogue and requantisation of `params`, whose
/// method is not Winograd.
StatusOr<Tensor> PackConstants(const ConvParts& parts, kernels::ConvParams& params);

}  // namespace kiln::cpu

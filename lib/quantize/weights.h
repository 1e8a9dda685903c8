#pragma once

#include "kiln/base/tensor.h"
#include "quantize/moments.h"

namespace kiln {

struct WeightFormat {
  int bits = 8;
  int accumulator_bits = 32;
  /// GPTQ-style error-compensating rounding, and bias correction. Both need the input's moments.
  bool compensate_rounding = true;
  bool correct_bias = true;
};

struct LayerWeights {
  Tensor weights, bias;
};

/// Float weights as symmetric integers with a scale for each filter, and the float bias that goes with them. A weight
/// of zero stays zero. The scales are coarse enough that FitsAccumulator holds. `moments` may be null.
StatusOr<LayerWeights> QuantizeWeights(const LayerWeights& real, const InputMoments* moments,
                                       const WeightFormat& format);

/// Whether Σ (input - zero point) * weight stays within a signed integer of `bits` bits, for every filter of the
/// quantised `weights` and every 8-bit input.
bool FitsAccumulator(const Tensor& weights, int bits);

}  // namespace kiln

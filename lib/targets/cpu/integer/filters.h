// A layer's weights and bias as integers, and their packing for a core (kernels/cores/core.h).
#pragma once

#include "kernels/cores/core.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {

struct Filters {
  struct Filter {
    /// Less their zero point, along (kernel row, kernel column, input channel).
    std::vector<int16_t> weights;
    int32_t bias;
    kernels::Multiplier multiplier;
  };

  /// `weights` are bytes [O, inputs, taps...] with one zero point, and `input` is uint8. The multipliers requantise to
  /// `result_scale`.
  Filters(const Tensor& weights, const Tensor& bias, const TensorType& input, double result_scale);

  /// Bounds the accumulators, to choose the cheapest exact requantisation. First it replaces each filter whose result
  /// is the same for every input by that constant, since such dead channels have extreme biases and shifts.
  kernels::SumRange AnalyzeSums(kernels::StoredRange range);

  StatusOr<Tensor> PackTiles(const kernels::Tile& tile, int64_t groups = 1) const;
  StatusOr<Tensor> PackDepthwise() const;

  std::vector<Filter> list;
  int32_t input_zero;
  /// Of the weights as int8.
  int32_t weight_zero;
};

}  // namespace kiln::cpu

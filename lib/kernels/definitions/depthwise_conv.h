#pragma once

#include <stddef.h>

#include "kernels/common/conv_kernel.h"
#include "kernels/common/depthwise.h"

namespace kiln::kernels {

/// The arithmetic of a float layer: a tap is one row of a column.
template <class W>
struct FloatTaps {
  using T = float;
  using Weight = float;
  static constexpr int kRows = 1;

  static int Terms(const ConvParams&) { return 1; }
  static T Zero(const ConvParams&) { return 0; }
  template <class Table>
  static W Start(const ConvParams&, const Table& table, ptrdiff_t channel) {
    return W::Load(table.Row(kBias) + channel);
  }
  static W LoadWeights(const float* from) { return W::Load(from); }
  template <class Lanes>
  static W LoadInputs(const float* const* rows, Lanes lanes) {
    return lanes.Load(rows[0]);
  }
  static W Add(W inputs, W weights, W sum) { return W::MulAdd(inputs, weights, sum); }
  static W Finish(W sum) { return sum; }
};

struct DepthwiseConv : ConvKernel {
  static constexpr const char* kName = "depthwise_conv";
  constexpr DepthwiseConv() : ConvKernel(Packing::kDepthwise, Requantization::kNone) {}

  template <class V>
  void Run(const float* map, const void* constants, const float* residual, float* output, void* scratch,
           Region region) const {
    ConvolveImages(Depthwise<V, FloatTaps>, *this, {map, constants, residual, output, scratch}, region);
  }
};

}  // namespace kiln::kernels

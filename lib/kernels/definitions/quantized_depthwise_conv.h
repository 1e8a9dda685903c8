#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/conv_kernel.h"
#include "kernels/common/depthwise.h"

namespace kiln::kernels {

/// The arithmetic of a quantised layer: a lane holds three rows of a column, which one dot product takes together. The
/// correction for the input's zero point comes from the table, as in quantized_conv.h.
template <class W>
struct QuantizedTaps {
  using T = uint8_t;
  using Weight = int32_t;
  using Ints = typename W::Ints;
  static constexpr int kRows = 3;

  static int Terms(const ConvParams& params) { return params.bytes.weight_terms; }
  static T Zero(const ConvParams& params) { return static_cast<T>(params.bytes.input_zero); }
  template <class Table>
  static Ints Start(const ConvParams& params, const Table& table, ptrdiff_t channel) {
    return Ints::Load(table.Row(kWeightSum) + channel) * Ints::Splat(Ints::kInputOffset - params.bytes.input_zero);
  }
  static auto LoadWeights(const int32_t* from) { return Ints::LoadWeights(reinterpret_cast<const int8_t*>(from)); }
  template <class Lanes>
  static auto LoadInputs(const uint8_t* const* rows, Lanes lanes) {
    return Ints::LoadTriples(rows[0], rows[1], rows[2], lanes.count);
  }
  template <class Inputs, class Weights>
  static Ints Add(const Inputs& inputs, const Weights& weights, Ints sum) {
    return Ints::Dot(inputs, weights, sum);
  }
  static W Finish(Ints sum) { return sum.ToFloats(); }
};

struct QuantizedDepthwiseConv : ConvKernel {
  static constexpr const char* kName = "quantized_depthwise_conv";
  constexpr QuantizedDepthwiseConv() : ConvKernel(Packing::kDepthwise, Requantization::kFloat) {}

  template <class V>
  void Run(const uint8_t* map, const void* constants, const uint8_t* residual, uint8_t* output, void* scratch,
           Region region) const {
    ConvolveImages(Depthwise<V, QuantizedTaps>, *this, {map, constants, residual, output, scratch}, region);
  }
};

}  // namespace kiln::kernels

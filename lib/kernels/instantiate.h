#pragma once

#include "kernels/conv.h"
#include "kernels/copy.h"
#include "kernels/depthwise.h"
#include "kernels/elementwise.h"
#include "kernels/kernel_set.h"
#include "kernels/pool.h"
#include "kernels/quantized_conv.h"
#include "kernels/reduction.h"
#include "kernels/winograd.h"

namespace kiln::kernels {

/// `Dots` serves the convolutions of bytes, so that two sets that differ only there share the rest of their code.
template <class V, class Dots = V, ConvKernel kByteDepthwise = Depthwise<Dots, QuantizedTaps>>
constexpr KernelSet Instantiate(const char* name) {
  return {name,
          {Conv<V>, Depthwise<V, FloatTaps>, Winograd<V, 2>, Winograd<V, 4>},
          {QuantizedConv<Dots>, kByteDepthwise},
          Pool<V>,
          QuantizedPool<V>,
          Reduce<V>,
          Softmax<V>,
          LayerNorm<V>,
          Resample<V>,
          Binary<V>,
          QuantizedBinary<V>,
          Unary<V>,
          Normalize<V>,
          Dequantize<V>,
          Quantize<V>,
          FlipSign<V>,
          Copy<V>};
}

}  // namespace kiln::kernels

#pragma once

#include "kernels/conv.h"
#include "kernels/copy.h"
#include "kernels/elementwise.h"
#include "kernels/kernel_set.h"
#include "kernels/quantized_conv.h"
#include "kernels/reduction.h"

namespace kiln::kernels {

template <class V>
constexpr KernelSet Instantiate(const char* name) {
  return {name,        Conv<V, false>,   Conv<V, true>,         Pool<V>,          Reduce<V>,          Softmax<V>,
          Binary<V>,   Unary<V>,         Normalize<V>,          LayerNorm<V>,     Resample<V>,        Dequantize<V>,
          Quantize<V>, QuantizedConv<V>, QuantizedDepthwise<V>, QuantizedPool<V>, QuantizedBinary<V>, Copy<V>};
}

}  // namespace kiln::kernels

// The kernels for one instruction set, behind pointers so that one can be chosen at run time.
#pragma once

#include <cstdint>

#include "kernels/params.h"

namespace kiln::kernels {

struct KernelSet {
  const char* name;
  void (*conv)(const ConvParams&, const float* input, const float* weights, const float* residual, float* output);
  void (*depthwise)(const ConvParams&, const float* input, const float* weights, const float* residual, float* output);
  void (*pool)(const PoolParams&, const float* input, float* output);
  void (*reduce)(const ReduceParams&, const float* input, float* output);
  void (*softmax)(const AxisParams&, const float* input, float* output);
  void (*binary)(const BinaryParams&, const float* a, const float* b, float* output);
  void (*unary)(const UnaryParams&, const float* input, float* output);
  void (*normalize)(const AxisParams&, const float* input, const float* table, float* output);
  void (*layer_norm)(const LayerNormParams&, const float* input, float* output);
  void (*resample)(const ResampleParams&, const float* input, const int32_t* indices, const float* weights,
                   float* output);
  void (*dequantize)(const Quantized<int32_t, 1>& count, const uint8_t* input, float* output);
  void (*quantize)(const Quantized<int32_t, 1>& count, const float* input, uint8_t* output);
  void (*quantized_conv)(const QuantizedConvParams&, const uint8_t* input, const uint8_t* weights, uint8_t* output,
                         int16_t* scratch);
  void (*quantized_depthwise)(const QuantizedConvParams&, const uint8_t* input, const uint8_t* weights,
                              uint8_t* output);
  void (*quantized_pool)(const Quantized<PoolParams, 1>&, const uint8_t* input, uint8_t* output);
  void (*quantized_binary)(const Quantized<BinaryParams, 2>&, const uint8_t* a, const uint8_t* b, uint8_t* output);
  void (*copy)(const CopyParams&, const uint8_t* input, uint8_t* output);
};

extern const KernelSet kPortableKernels;
/// Defined on x86-64 only. Its functions need a processor with AVX2 and FMA.
extern const KernelSet kAvx2Kernels;

}  // namespace kiln::kernels

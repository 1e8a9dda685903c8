// The kernels for one instruction set, behind pointers so that one can be chosen at run time.
#pragma once

#include <cstdint>

#include "kernels/conv_params.h"
#include "kernels/params.h"

namespace kiln::kernels {

struct KernelSet {
  const char* name;
  /// By ConvMethod.
  ConvKernel conv[4], quantized_conv[2];
  void (*pool)(const PoolParams&, const float* input, float* output, Interval rows);
  void (*quantized_pool)(const Quantized<PoolParams, 1>&, const uint8_t* input, uint8_t* output, Interval rows);
  void (*reduce)(const ReduceParams&, const float* input, float* output);
  void (*softmax)(const AxisParams&, const float* input, float* output);
  void (*layer_norm)(const LayerNormParams&, const float* input, float* output);
  void (*resample)(const ResampleParams&, const float* input, const int32_t* indices, const float* weights,
                   float* output, Interval rows);
  void (*binary)(const BinaryParams&, const float* a, const float* b, float* output);
  void (*quantized_binary)(const Quantized<BinaryParams, 2>&, const uint8_t* a, const uint8_t* b, uint8_t* output);
  void (*unary)(const UnaryParams&, const float* input, float* output);
  void (*normalize)(const AxisParams&, const float* input, const float* table, float* output);
  void (*dequantize)(const Quantized<int32_t, 1>& count, const uint8_t* input, float* output);
  void (*quantize)(const Quantized<int32_t, 1>& count, const float* input, uint8_t* output);
  void (*flip_sign)(int32_t count, const uint8_t* input, uint8_t* output);
  void (*copy)(const CopyParams&, const void* input, void* output);

  ConvKernel For(const ConvParams& params) const {
    return (params.quantized != 0 ? quantized_conv : conv)[static_cast<int>(params.method)];
  }
};

extern const KernelSet kPortableKernels;
/// Each of these is defined on its own architecture only, and needs a processor with the extensions in its vector type.
extern const KernelSet kAvx2Kernels, kAvx512Kernels, kAvx512VnniKernels, kNeonKernels;

}  // namespace kiln::kernels

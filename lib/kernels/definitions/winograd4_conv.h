// F(4x4, 3x3).
#pragma once

#include "kernels/common/conv_kernel.h"
#include "kernels/common/winograd.h"

namespace kiln::kernels {

struct Winograd4Conv : ConvKernel {
  static constexpr const char* kName = "winograd4_conv";
  constexpr Winograd4Conv() : ConvKernel(Packing::kWinograd4, Requantization::kNone) {}

  template <class V>
  void Run(const float* map, const void* constants, const float* residual, float* output, void* scratch,
           Region region) const {
    ConvolveImages(Winograd<V, 4>, *this, {map, constants, residual, output, scratch}, region);
  }
};

}  // namespace kiln::kernels

// F(2x2, 3x3).
#pragma once

#include "kernels/common/conv_kernel.h"
#include "kernels/common/winograd.h"

namespace kiln::kernels {

struct Winograd2Conv : ConvKernel {
  static constexpr const char* kName = "winograd2_conv";
  constexpr Winograd2Conv() : ConvKernel(Packing::kWinograd2, Requantization::kNone) {}

  template <class V>
  void Run(const float* map, const void* constants, const float* residual, float* output, void* scratch,
           Region region) const {
    ConvolveImages(Winograd<V, 2>, *this, {map, constants, residual, output, scratch}, region);
  }
};

}  // namespace kiln::kernels

#pragma once

#include <stdint.h>

#include "kernels/common/frame.h"

namespace kiln::kernels {

struct WarpAffine : WarpParams {
  static constexpr const char* kName = "warp_affine";
  template <class List>
  void Operands(List& list) const {
    ListFrame(list, frame);
    list.Table("matrix", kFloatSize, 6);
    list.Output("pixels", kByteSize, height, width, frame.channels);
  }
  bool IsSound() const { return IsSoundFrame(frame, width, height); }

  void Run(const uint8_t* input, const float* matrix, uint8_t* pixels) const {
    WarpFrame(this, input, matrix, 0, pixels);
  }
};

}  // namespace kiln::kernels

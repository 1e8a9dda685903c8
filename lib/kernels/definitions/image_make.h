// Converts a camera's frame to grey or RGB pixels.
#pragma once

#include <stdint.h>

#include "kernels/common/frame.h"

namespace kiln::kernels {

struct ImageMake {
  static constexpr const char* kName = "image_make";
  FrameParams frame;
  KILN_FIELDS(frame)

  template <class List>
  void Operands(List& list) const {
    ListFrame(list, frame);
    list.Output("pixels", kByteSize, frame.height, frame.width, frame.channels);
  }
  bool IsSound() const { return IsSoundFrame(frame, frame.width, frame.height); }

  void Run(const uint8_t* input, uint8_t* pixels) const { MakeImage(&frame, input, 0, pixels); }
};

}  // namespace kiln::kernels

// What the definitions of the kernels that read a camera's frame share.
#pragma once

#include <stdint.h>

#include "kernels/c/picture.h"
#include "kernels/common/definition.h"

namespace kiln::kernels {

inline bool IsSoundFrame(const FrameParams& frame, int32_t result_width, int32_t result_height) {
  constexpr int kMaxSide = 1 << 14;
  return Within(kRgb888, kGrey, frame.format) && (frame.channels == 1 || frame.channels == 3) &&
         Within(1, kMaxSide, frame.width, frame.height, result_width, result_height);
}

template <class List>
void ListFrame(List& list, const FrameParams& frame) {
  const int pixel_bytes = frame.format == kGrey ? 1 : frame.format >= kRgb565 ? 2 : 3;
  list.Input("frame", kByteSize, frame.height, frame.width, pixel_bytes);
}

}  // namespace kiln::kernels

#pragma once

#include <stdint.h>

#include "kernels/common/frame.h"

namespace kiln::kernels {

struct Resize : ResizeParams {
  static constexpr const char* kName = "resize";
  template <class List>
  void Operands(List& list) const {
    ListFrame(list, frame);
    list.Table("columns", kInt32Size, x.made, x.taps + 1);
    list.Table("rows", kInt32Size, y.made, y.taps + 1);
    list.Output("pixels", kByteSize, y.size, x.size, frame.channels);
    list.Scratch(ResizeScratchBytes(this));
  }
  bool IsSound() const {
    const auto fits = [](const ResizeAxis& axis, int32_t side) {
      return Within(1, side, axis.kept) && Within(0, side - axis.kept, axis.start) && Within(1, axis.size, axis.made) &&
             Within(1, axis.kept, axis.taps);
    };
    return IsSoundFrame(frame, x.size, y.size) && fits(x, frame.width) && fits(y, frame.height);
  }

  void Run(const uint8_t* input, const uint32_t* columns, const uint32_t* rows, uint8_t* pixels,
           uint32_t* scratch) const {
    ResizeFrame(this, input, columns, rows, 0, pixels, scratch);
  }
};

}  // namespace kiln::kernels

#pragma once

#include <stdint.h>

#include "kernels/common/window_params.h"

namespace kiln::kernels {

struct PoolParams {
  WindowParams window;
  int32_t channels;
  bool mean;  // Otherwise the maximum.

  template <class List>
  void ListMaps(List& list, int element) const {
    list.Window("input", element, window.batch, window.y.input, window.x.input, channels);
    list.Output("output", element, window.OutputPixels(), channels);
  }
  bool IsSound() const { return window.IsSound() && channels >= 1; }
  WindowParams& Rows() { return window; }
  Region Share(Part part) const { return {part.Of(int64_t{window.batch} * window.y.output), {0, channels}}; }
  double Cycles() const { return kCyclesPerElement * window.OutputPixels() * channels * window.y.size * window.x.size; }
};

}  // namespace kiln::kernels

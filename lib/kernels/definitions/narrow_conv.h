// Direct float convolution with narrow weights. A few panels at a time are widened, and serve all the pixels.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/widen.h"
#include "kernels/definitions/conv.h"

namespace kiln::kernels {

template <class V>
void ConvolveNarrow(const ConvParams& params, const ConvOperands& operands, Region region) {
  const auto steps = static_cast<ptrdiff_t>(PanelSteps(params)),
             panel_bytes = static_cast<ptrdiff_t>(PanelBytes(params));
  auto* const widened = static_cast<float*>(operands.scratch);
  const uint8_t* panels = static_cast<const uint8_t*>(operands.constants) + TableSize(params) * kFloatSize;
  for (int group = 0; group < params.groups;
       ++group, panels += PadTo(params.group_outputs, kPanelWidth) / kPanelWidth * panel_bytes) {
    for (Interval some = {region.channels.begin, 0}; some.begin < region.channels.end; some.begin = some.end) {
      some.end = some.begin + static_cast<int>(Least<int64_t>(int64_t{params.widened_panels} * kPanelWidth,
                                                              region.channels.end - some.begin));
      for (ptrdiff_t i = 0; i < some.size(); i += kPanelWidth)
        WidenPanel<V>(params.narrow, panels + (some.begin + i) / kPanelWidth * panel_bytes, steps, widened + i * steps);
      Convolver<V>(params, operands, group, widened, some.begin).Compute({region.rows, some});
    }
  }
}

struct NarrowConv : ConvKernel {
  static constexpr const char* kName = "narrow_conv";
  constexpr NarrowConv() : ConvKernel(Packing::kNarrowPanels, Requantization::kNone) {}

  template <class V>
  void Run(const float* map, const void* constants, const float* residual, float* output, void* scratch,
           Region region) const {
    ConvolveImages(ConvolveNarrow<V>, *this, {map, constants, residual, output, scratch}, region);
  }
};

}  // namespace kiln::kernels

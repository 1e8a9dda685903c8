// Direct float convolution with narrow weights. A few panels at a time are widened, and serve all the pixels.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/widen.h"
#include "kernels/definitions/conv.h"

namespace kiln::kernels {

template <class V>
void ConvolveNarrow(const ConvParams& params, const ConvOperands& operands, Region region) {
  const int64_t steps = PanelSteps(params), panel_bytes = PanelBytes(params);
  const int64_t most_channels = int64_t{params.widened_panels} * kPanelWidth;
  auto* const widened = static_cast<float*>(operands.scratch);
  const uint8_t* const panels = static_cast<const uint8_t*>(operands.constants) + TableSize(params) * kFloatSize;
  for (int group = 0; group < params.groups; ++group) {
    const int64_t first_column = group * PadTo(params.group_outputs, kPanelWidth);
    for (Interval some = {region.channels.begin, 0}; some.begin < region.channels.end; some.begin = some.end) {
      some.end = static_cast<int>(Least<int64_t>(some.begin + most_channels, region.channels.end));
      for (int i = 0; i < some.size(); i += kPanelWidth) {
        const int64_t panel = (first_column + some.begin + i) / kPanelWidth;
        WidenPanel<V>(params.narrow, panels + panel * panel_bytes, steps, widened + i * steps);
      }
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

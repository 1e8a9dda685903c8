#include "kernels/isa/portable.h"

#include "kernels/entry_points.h"

namespace kiln::kernels::portable {

#if defined(__x86_64__)
// Only processors without AVX2 come here, so size counts for more than speed.
static void SmallDepthwise(const QuantizedDepthwiseConv& kernel, const uint8_t* map, const void* constants,
                           const uint8_t* residual, uint8_t* output, void* scratch, Region all) {
  const auto convolve = [](const ConvParams& params, const ConvOperands& operands, Region region) {
    DepthwiseConvolver<Portable, QuantizedTaps>(params, operands, region).ComputeWithoutSliding();
  };
  ConvolveImages(convolve, kernel, {map, constants, residual, output, scratch}, all);
}
extern constexpr EntryPoints kEntryPoints = AllVectorizedBut<Portable, QuantizedDepthwiseConv>().With<SmallDepthwise>();
#else
extern constexpr EntryPoints kEntryPoints = AllVectorized<Portable>();
#endif

}  // namespace kiln::kernels::portable

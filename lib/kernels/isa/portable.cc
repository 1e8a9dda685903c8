// The path that every processor of the architecture runs.
#include "kernels/isa/portable.h"

#include "kernels/entry_points.h"
#include "kernels/isa/simd128.h"
#include "kernels/isa/sse2.h"

namespace kiln::kernels::portable {

#if defined(KILN_X86)
// Only processors without AVX2 come here, so size counts for more than speed. All have SSE2, whose code is half
// the size of plain C++.
static void SmallDepthwise(const QuantizedDepthwiseConv& kernel, const uint8_t* map, const void* constants,
                           const uint8_t* residual, uint8_t* output, void* scratch, Region all) {
  const auto convolve = [](const ConvParams& params, const ConvOperands& operands, Region region) {
    DepthwiseConvolver<Sse2, QuantizedTaps>(params, operands, region).ComputeWithoutSliding();
  };
  ConvolveImages(convolve, kernel, {map, constants, residual, output, scratch}, all);
}
extern constexpr EntryPoints kEntryPoints = AllVectorizedBut<Sse2, QuantizedDepthwiseConv>().With<SmallDepthwise>();
#elif defined(__wasm_simd128__)
extern constexpr EntryPoints kEntryPoints = AllVectorized<Simd128>();
#else
extern constexpr EntryPoints kEntryPoints = AllVectorized<Portable>();
#endif

}  // namespace kiln::kernels::portable

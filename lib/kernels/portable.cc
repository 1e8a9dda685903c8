#include "kernels/instantiate.h"
#include "kernels/vector_portable.h"

namespace kiln::kernels {

#if defined(__x86_64__)
// Only processors without AVX2 come here, so size counts for more than speed.
static void ByteDepthwise(const ConvParams& params, const ConvOperands& operands, Region region) {
  DepthwiseConvolver<Portable, QuantizedTaps>(params, operands, region).ComputeWithoutSliding();
}
constexpr KernelSet kPortableKernels = Instantiate<Portable, Portable, ByteDepthwise>("portable");
#else
constexpr KernelSet kPortableKernels = Instantiate<Portable>("portable");
#endif

}  // namespace kiln::kernels

// Compiled with AVX-512 on, so nothing here may run before the processor is known to have it.
#include "kernels/instantiate.h"
#include "kernels/vector_avx512.h"

namespace kiln::kernels {

// Few processors have AVX-512 without VNNI, and a copy of this for them would be a twentieth of the runtime's size.
static void Avx2Depthwise(const ConvParams& params, const ConvOperands& operands, Region region) {
  kAvx2Kernels.quantized_conv[static_cast<int>(ConvMethod::kDepthwise)](params, operands, region);
}

constexpr KernelSet kAvx512Kernels = Instantiate<Avx512, Avx512, Avx2Depthwise>("avx512");
constexpr KernelSet kAvx512VnniKernels = Instantiate<Avx512, Avx512Vnni>("avx512vnni");

}  // namespace kiln::kernels

// Compiled with AVX2 and FMA on, so nothing here may run before the processor is known to have them.
#include "kernels/instantiate.h"
#include "kernels/vector_avx2.h"

namespace kiln::kernels {

constexpr KernelSet kAvx2Kernels = Instantiate<Avx2>("avx2");

}  // namespace kiln::kernels

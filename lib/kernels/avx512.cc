// Compiled with AVX-512 on, so nothing here may run before the processor is known to have it.
#include "kernels/instantiate.h"
#include "kernels/vector_avx512.h"

namespace kiln::kernels {

constexpr KernelSet kAvx512Kernels = Instantiate<Avx512>("avx512");
constexpr KernelSet kAvx512VnniKernels = Instantiate<Avx512, Avx512Vnni>("avx512vnni");

}  // namespace kiln::kernels

// Compiled with the dot product extension on, so nothing here may run before the processor is known to have it.
#include "kernels/instantiate.h"
#include "kernels/vector_neon.h"

namespace kiln::kernels {

constexpr KernelSet kNeonKernels = Instantiate<Neon>("neon");

}  // namespace kiln::kernels

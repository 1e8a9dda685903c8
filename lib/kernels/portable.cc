#include "kernels/instantiate.h"
#include "kernels/vector_portable.h"

namespace kiln::kernels {

constexpr KernelSet kPortableKernels = Instantiate<Portable>("portable");

}  // namespace kiln::kernels

#include "kernels/isa/avx512.h"

#include "kernels/entry_points.h"

namespace kiln::kernels::avx512 {

// Few processors have AVX-512 without VNNI, and this one kernel for them would be a twentieth of the runtime's size.
extern constexpr EntryPoints kEntryPoints = AllVectorizedBut<Avx512, QuantizedDepthwiseConv>();

}  // namespace kiln::kernels::avx512

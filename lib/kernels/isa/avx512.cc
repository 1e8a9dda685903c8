#include "kernels/isa/avx512.h"

#include "kernels/entry_points.h"

namespace kiln::kernels::avx512 {

// Few processors have AVX-512 without VNNI, and these two kernels for them would be a fifteenth of the runtime's size.
extern constexpr EntryPoints kEntryPoints = AllVectorizedBut<Avx512, DynamicDense, QuantizedDepthwiseConv>();

}  // namespace kiln::kernels::avx512

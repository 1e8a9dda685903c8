#include "kernels/isa/avx2.h"

#include "kernels/entry_points.h"

namespace kiln::kernels::avx2 {

extern constexpr EntryPoints kEntryPoints = AllVectorized<Avx2>();

}  // namespace kiln::kernels::avx2

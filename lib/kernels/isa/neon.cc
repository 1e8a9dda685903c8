#include "kernels/isa/neon.h"

#include "kernels/entry_points.h"

namespace kiln::kernels::neon {

extern constexpr EntryPoints kEntryPoints = AllVectorized<Neon>();

}  // namespace kiln::kernels::neon

#include "kernels/entry_points.h"

namespace kiln::kernels {

extern constexpr EntryPoints kScalarEntryPoints = AllScalar();

}  // namespace kiln::kernels

// Only the simple ops take float64: elementwise ones, reductions, moves and MatMul. The rest are decomposed into those.
#pragma once

#include <optional>

#include "import/builder.h"

namespace kiln {

/// The decomposition of an op that has a float64 operand. Absent if the op takes float64 itself.
std::optional<Built> DecomposeForFloat64(ModelBuilder& builder, const Op& op, std::span<Value* const> operands);

}  // namespace kiln

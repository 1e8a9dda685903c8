// Only the simple ops take float64: elementwise ones, reductions, moves and MatMul. The rest are spelt with those.
#pragma once

#include <optional>

#include "import/builder.h"

namespace kiln {

/// The op on operands of which one is float64. Absent if the IR has it as it is.
std::optional<Built> DecomposeForFloat64(ModelBuilder& builder, const Op& op, std::span<Value* const> operands);

}  // namespace kiln

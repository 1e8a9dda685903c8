// Winograd's transformed filters are up to four times the size of the plain ones, so files hold the plain ones.
#pragma once

#include <span>

#include "kiln/base/plan.h"

namespace kiln::cpu {

/// An Executor's derive_constants. A step whose weights are transformed already, or are damaged, is left as it is.
void TransformWinogradWeights(std::span<Step* const> steps, ByteView constants, Bytes& derived);

}  // namespace kiln::cpu

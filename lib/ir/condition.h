#pragma once

#include "kiln/base/tensor.h"

namespace kiln {

/// The value of a tensor that holds one bool, such as the condition of a branch or loop.
inline bool IsTrue(const Tensor& condition) { return condition.bytes()[0] != 0; }

}  // namespace kiln

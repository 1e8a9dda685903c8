// Operations that combine two maps, or two planes for each channel, pixel by pixel.
#pragma once

#include "targets/k210/lowering/operation.h"

namespace kiln::k210::lowering {

Operation OfSum(NodeRef<Binary> sum);
Operation OfProduct(NodeRef<Binary> product);
Operation OfPRelu(NodeRef<Binary> prelu, std::span<const float> slopes);

}  // namespace kiln::k210::lowering

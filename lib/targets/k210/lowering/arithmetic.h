// Elementwise sums, products and PReLU of feature maps, as 1x1 convolutions over the stacked operands.
#pragma once

#include "targets/k210/lowering/operation.h"

namespace kiln::k210::lowering {

Operation OfSum(NodeRef<Binary> sum);
Operation OfProduct(NodeRef<Binary> product);
Operation OfPRelu(NodeRef<Binary> prelu, std::span<const float> slopes);

}  // namespace kiln::k210::lowering

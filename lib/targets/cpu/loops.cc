#include <algorithm>

#include "targets/cpu/cpu.h"

namespace kiln::cpu {

static_assert(kernels::kMaxLoops >= kMaxRank);

kernels::Loops MakeLoops(const Shape& shape, const Walk& a, const Walk& b, const Walk& out) {
  using kernels::Loops;
  const Walk* walks[Loops::kOperands] = {&a, &b, &out};
  Loops loops{};
  std::ranges::fill(loops.size, 1);
  for (int operand = 0; operand < Loops::kOperands; ++operand) {
    loops.first[operand] = Narrow(walks[operand]->first);
    loops.stride[operand][0] = 1;  // Stays only if there is a single element.
  }

  int used = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const auto stride = [&](int operand) {
      return walks[operand]->strides.empty() ? 0 : walks[operand]->strides[axis];
    };
    bool continues = used > 0;
    for (int operand = 0; continues && operand < Loops::kOperands; ++operand) {
      continues = stride(operand) == int64_t{loops.stride[operand][used - 1]} * loops.size[used - 1];
    }
    if (!continues) {
      for (int operand = 0; operand < Loops::kOperands; ++operand)
        loops.stride[operand][used] = Narrow(stride(operand));
      ++used;
    }
    loops.size[used - 1] *= Narrow(shape[axis]);
  }
  return loops;
}

}  // namespace kiln::cpu

#pragma once

#include <stdint.h>

#include "kernels/common/codes.h"
#include "kernels/common/loops.h"

namespace kiln::kernels {

struct ReduceParams {
  /// From kA, whose innermost stride is 1, to kOut, whose stride is 0 along each reduced axis and otherwise dense.
  Loops loops;
  ReduceOp op;
  int32_t input_count, output_count;

  template <class List>
  void ListOperands(List& list, int element_bytes) const {
    list.Input("input", element_bytes, loops.Extent(Loops::kA));
    list.Output("output", element_bytes, output_count);
  }
  bool IsSound() const {
    return loops.IsSound(Loops::kA) && loops.stride[Loops::kA][0] == 1 && Within(0, 1, loops.stride[Loops::kOut][0]) &&
           loops.Extent(Loops::kOut) <= output_count && output_count <= input_count;
  }
};

}  // namespace kiln::kernels

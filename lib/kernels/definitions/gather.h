// Gathers `count` slices of `inner` bytes along the middle axis. A negative index counts from the end.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/axes.h"
#include "kernels/common/codes.h"

namespace kiln::kernels {

struct Gather {
  static constexpr const char* kName = "gather";
  static constexpr const char* kFailure = "an index is outside its axis";
  Axes axes;
  int32_t count;
  Element index;
  KILN_FIELDS(axes, count, index)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kByteSize, axes.Count());
    list.Table("indices", SizeOf(index), count);
    list.Output("output", kByteSize, axes.CountWith(count));
  }
  bool IsSound() const {
    return axes.IsSound() && count >= 1 && (index == Element::kInt32 || index == Element::kInt64);
  }
  int32_t& Rows() { return axes.outer; }
  static bool IsIntegerOnly() { return true; }

  bool Run(const uint8_t* input, const void* indices, uint8_t* output) const {
    return index == Element::kInt32 ? RunWith(input, static_cast<const int32_t*>(indices), output)
                                    : RunWith(input, static_cast<const int64_t*>(indices), output);
  }

  template <class Index>
  bool RunWith(const uint8_t* input, const Index* indices, uint8_t* output) const {
    for (int i = 0; i < count; ++i) {
      if (indices[i] < -axes.size || indices[i] >= axes.size) return false;
    }
    // Single elements, as in a shuffle of channels, are worth a copy of known size.
    const auto copy = axes.inner == 1 ? CopyRuns<1, Index> : axes.inner == 4 ? CopyRuns<4, Index> : CopyRuns<0, Index>;
    copy(axes, count, input, indices, output);
    return true;
  }

  template <size_t kRun, class Index>
  static void CopyRuns(Axes shape, int runs, const uint8_t* input, const Index* indices, uint8_t* output) {
    const ptrdiff_t run = kRun != 0 ? kRun : shape.inner;
    for (int outer = 0; outer < shape.outer; ++outer, input += run * shape.size) {
      for (int i = 0; i < runs; ++i, output += run)
        memcpy(output, input + (indices[i] < 0 ? indices[i] + shape.size : indices[i]) * run, run);
    }
  }
};

}  // namespace kiln::kernels

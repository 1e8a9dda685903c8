#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/typed.h"

namespace kiln::kernels {

struct Select {
  static constexpr const char* kName = "select";
  /// Each has the mask as kA, and its own source as kB.
  Loops if_true, if_false;
  int32_t element_bytes;
  KILN_FIELDS(if_true, if_false, element_bytes)

  template <class List>
  void Operands(List& list) const {
    const auto extent = [&](Loops::Operand operand) { return Most(if_true.Extent(operand), if_false.Extent(operand)); };
    list.Input("mask", kByteSize, extent(Loops::kA));
    list.Input("a", element_bytes, if_true.Extent(Loops::kB));
    list.Input("b", element_bytes, if_false.Extent(Loops::kB));
    list.Output("output", element_bytes, extent(Loops::kOut));
  }
  bool IsSound() const { return IsElementSize(element_bytes) && if_true.IsSound() && if_false.IsSound(); }
  static bool IsIntegerOnly() { return true; }

  void Run(const uint8_t* mask, const uint8_t* a, const uint8_t* b, uint8_t* output) const {
    const ptrdiff_t size = element_bytes;
    const auto copy_where = [&](bool when, const Loops& loops, const uint8_t* source) {
      ForEachElement(loops, [&](ptrdiff_t at_mask, ptrdiff_t from, ptrdiff_t to) {
        if ((mask[at_mask] != 0) == when) memcpy(output + to * size, source + from * size, size);
      });
    };
    copy_where(true, if_true, a);
    copy_where(false, if_false, b);
  }
};

}  // namespace kiln::kernels

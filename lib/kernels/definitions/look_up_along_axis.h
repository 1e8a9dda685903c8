// A lookup table for each index of the middle axis. Entries are bytes or floats, and are only copied.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/axes.h"
#include "kernels/common/words.h"

namespace kiln::kernels {

struct LookUpAlongAxis {
  static constexpr const char* kName = "look_up_along_axis";
  Axes axes;
  int32_t entry_bytes;
  KILN_FIELDS(axes, entry_bytes)

  template <class List>
  void Operands(List& list) const {
    list.Input("input", kByteSize, axes.Count());
    list.Table("tables", entry_bytes, axes.size, 256);
    list.Output("output", entry_bytes, axes.Count());
  }
  bool IsSound() const { return axes.IsSound() && (entry_bytes == kByteSize || entry_bytes == kFloatSize); }
  static bool IsIntegerOnly() { return true; }

  [[gnu::always_inline]] void Run(const uint8_t* input, const uint8_t* tables, uint8_t* output) const {
    ptrdiff_t at = 0;
    for (int outer = 0; outer < axes.outer; ++outer) {
      for (ptrdiff_t table = 0; table < ptrdiff_t{256} * axes.size; table += 256) {
        for (const ptrdiff_t end = at + axes.inner; at < end; ++at) {
          if (entry_bytes == kByteSize) {
            output[at] = tables[table + input[at]];
          } else {
            reinterpret_cast<Word*>(output)[at] = reinterpret_cast<const Word*>(tables)[table + input[at]];
          }
        }
      }
    }
  }
};

}  // namespace kiln::kernels

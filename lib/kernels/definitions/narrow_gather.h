// An embedding lookup in a table of narrow weights. Each row of the table is packed as one channel of a panel.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/codes.h"
#include "kernels/common/widen.h"

namespace kiln::kernels {

struct NarrowGather {
  static constexpr const char* kName = "narrow_gather";
  static constexpr const char* kFailure = "an index is outside its axis";
  int32_t rows, width, count;
  Element index;
  NarrowWeights narrow;
  KILN_FIELDS(rows, width, count, index, narrow)

  template <class List>
  void Operands(List& list) const {
    list.Table("table", kFloatSize, PadTo(rows, kPanelWidth) / kPanelWidth, PanelBytes(narrow, width) / kFloatSize);
    list.Table("indices", SizeOf(index), count);
    list.Output("output", kFloatSize, count, width);
    list.Scratch(int64_t{width} * kPanelWidth * kFloatSize);
  }
  bool IsSound() const {
    return AtLeast(1, rows, width, count) && (index == Element::kInt32 || index == Element::kInt64) &&
           IsSoundFor(narrow, width);
  }

  template <class V>
  bool Run(const uint8_t* table, const void* indices, float* output, float* panel) const {
    for (ptrdiff_t i = 0; i < count; ++i, output += width) {
      int64_t row =
          index == Element::kInt32 ? static_cast<const int32_t*>(indices)[i] : static_cast<const int64_t*>(indices)[i];
      if (row < -rows || row >= rows) return false;
      if (row < 0) row += rows;
      WidenPanel<V>(narrow, table + row / kPanelWidth * PanelBytes(narrow, width), width, panel);
      for (ptrdiff_t k = 0; k < width; ++k) output[k] = panel[k * kPanelWidth + row % kPanelWidth];
    }
    return true;
  }
};

}  // namespace kiln::kernels

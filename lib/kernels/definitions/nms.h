// Non-maximum suppression of decoded boxes, which are sorted by score.
#pragma once

#include <stdint.h>
#include <string.h>

#include "kernels/c/boxes.h"
#include "kernels/common/definition.h"

namespace kiln::kernels {

struct Nms : SuppressParams {
  static constexpr const char* kName = "nms";
  int32_t capacity, row;
  KILN_FIELDS(iou_threshold, per_class, capacity, row)

  template <class List>
  void Operands(List& list) const {
    list.Input("boxes", kFloatSize, capacity, row);
    list.Table("count", kInt32Size, 1);
    list.Output("kept", kFloatSize, capacity, row);
    list.Output("kept_count", kInt32Size, 1);
  }
  bool IsSound() const { return row >= kBoxHeader; }

  void Run(const uint8_t* boxes, const int32_t* count, uint8_t* kept, int32_t* kept_count) const {
    const BoxLayout layout = {sizeof(float) * row, 0, sizeof(float) * 5};
    memset(kept, 0, layout.item_bytes * capacity);
    *kept_count = SuppressOverlaps(this, layout, boxes, Least(*count, capacity), kept);
  }
};

}  // namespace kiln::kernels

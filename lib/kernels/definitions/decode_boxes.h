// Turns det_post's records into boxes in the picture's coordinates.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/c/boxes.h"
#include "kernels/common/definition.h"

namespace kiln::kernels {

struct DecodeBoxes : DecodeParams {
  static constexpr const char* kName = "decode_boxes";
  static constexpr const char* kFailure = "a record names no head; compile the model again";

  template <class List>
  void Operands(List& list) const {
    const double points = 1.0 * keypoints * keypoint_size;
    list.Input("records", kFloatSize, capacity, kRecordHeader + 4 * bins + points);
    list.Table("count", kInt32Size, 1);
    list.Table("heads", kFloatSize, heads, sizeof(HeadGeometry) / kFloatSize);
    list.Table("terms", kInt32Size, 1.0 * first_terms + second_terms + keypoint_terms,
               sizeof(FormulaTerm) / kInt32Size);
    list.Output("rows", kFloatSize, capacity, int{kBoxHeader} + points);
  }
  bool IsSound() const {
    return AtLeast(1, capacity, first_terms, second_terms, keypoint_terms) && Within(1, 1 << 24, heads, bins) &&
           keypoints >= 0 && keypoint_size >= 2;
  }

  bool Run(const float* records, const int32_t* count, const HeadGeometry* geometry, const FormulaTerm* terms,
           float* rows) const {
    const ptrdiff_t points = keypoints * keypoint_size;
    memset(rows, 0, sizeof(float) * (kBoxHeader + points) * capacity);
    for (ptrdiff_t i = 0; i < *count && i < capacity; ++i) {
      const float* record = records + i * (kRecordHeader + 4 * bins + points);
      const float head = record[2];
      if (!(head >= 0 && head < static_cast<float>(heads))) return false;
      DecodeRecord(this, geometry + static_cast<int32_t>(head), terms, record, rows + i * (kBoxHeader + points));
    }
    return true;
  }
};

}  // namespace kiln::kernels

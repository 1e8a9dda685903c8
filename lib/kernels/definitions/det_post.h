// Detector post-processing: the cells of all heads whose scores pass a threshold, as records with the best first.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/c/detection.h"
#include "kernels/common/definition.h"

namespace kiln::kernels {

struct DetPost : DetPostParams {
  static constexpr const char* kName = "det_post";
  static constexpr const char* kFailure = "the table of heads is damaged; compile the model again";

  template <class List>
  void Operands(List& list) const {
    list.Table("threshold", kFloatSize, 1);
    list.Table("given_levels", kInt32Size, heads);
    list.Table("heads", kInt32Size, heads, sizeof(HeadTable) / kInt32Size);
    list.Table("encodings", kInt32Size, encodings, sizeof(ByteEncoding) / kInt32Size);
    list.Output("records", kFloatSize, capacity, kRecordHeader + box_values + keypoint_values);
    list.Output("count", kInt32Size, 1);
    list.Output("overflow", kInt32Size, 1);
    list.Output("used_levels", kInt32Size, heads);
    for (int i = 0; i < tensors; ++i) list.Listed("tensors", tensor_bytes[i]);
  }
  bool IsSound() const {
    const bool has_score = class_values > 0 ? Within(0, class_values - 1, first_class) : objectness_values == 1;
    return has_score && Within(0, 1, objectness_values) &&
           Within(0, 1 << 24, class_values, box_values, keypoint_values) && capacity >= 1 &&
           Within(1, kMaxHeadTensors, tensors);
  }

  bool Run(const float* threshold, const int32_t* given_levels, const HeadTable* tables, const ByteEncoding* scales,
           uint8_t* records, int32_t* count, int32_t* overflow, int32_t* used_levels,
           const void* const* sources) const {
    RankedList list = {records, sizeof(float) * (kRecordHeader + box_values + keypoint_values), WriteRecord, 0, false};
    memset(records, 0, list.item_bytes * capacity);
    for (int32_t head = 0; head < heads; ++head) {
      const HeadReader reader = {this, tables[head], scales, sources};
      if (!HeadIsSound(&reader)) return false;
      used_levels[head] = PickCells(&reader, head, *threshold, given_levels[head], &list);
    }
    *count = list.count;
    *overflow = list.overflowed ? 1 : 0;
    return true;
  }
};

}  // namespace kiln::kernels

// Non-maximum suppression that gives the indices of the kept boxes. The candidates are a heap, so only those that are
// looked at are sorted.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/c/boxes.h"
#include "kernels/common/definition.h"
#include "kernels/common/heap.h"

namespace kiln::kernels {

struct SelectBoxes {
  static constexpr const char* kName = "select_boxes";
  int32_t batches, classes, count, limit, candidates;
  KILN_FIELDS(batches, classes, count, limit, candidates)

  template <class List>
  void Operands(List& list) const {
    list.Input("boxes", kFloatSize, batches, count, 4);
    list.Input("scores", kFloatSize, batches, classes, count);
    list.Table("iou_threshold", kFloatSize, 1);
    list.Table("score_threshold", kFloatSize, 1);
    list.Output("kept", kInt64Size, batches, classes, limit);
    list.Scratch(int64_t{count} * kInt32Size);
  }
  bool IsSound() const { return AtLeast(1, batches, classes, count, limit); }

  void Run(const float* boxes, const float* scores, const float* iou_threshold, const float* score_threshold,
           int64_t* kept, int32_t* scratch) const {
    for (ptrdiff_t batch = 0; batch < batches; ++batch) {
      for (int c = 0; c < classes; ++c, scores += count, kept += limit)
        SelectOfClass(boxes + batch * count * 4, scores, *iou_threshold, *score_threshold, kept, scratch);
    }
  }

  void SelectOfClass(const float* boxes, const float* scores, float iou_threshold, float score_threshold, int64_t* kept,
                     int32_t* scratch) const {
    const auto is_better = [&](int32_t a, int32_t b) { return scores[a] == scores[b] ? a < b : scores[a] > scores[b]; };
    Heap<int32_t, decltype(is_better)> waiting{scratch, 1, 0, is_better};
    for (int32_t i = 0; i < count; ++i) {
      if (scores[i] > score_threshold) waiting[waiting.size++] = i;
    }
    waiting.Arrange();
    int used = 0;
    for (auto left = Least<ptrdiff_t>(waiting.size, candidates); left > 0 && used < limit; --left) {
      const ptrdiff_t next = waiting.Pop();
      int k = 0;
      while (k < used && !BoxesOverlap(boxes + 4 * kept[k], boxes + 4 * next, iou_threshold)) ++k;
      if (k == used) kept[used++] = next;
    }
    while (used < limit) kept[used++] = -1;
  }
};

}  // namespace kiln::kernels

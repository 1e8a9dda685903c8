// From the records of detection.h to rows of (left, top, right, bottom, score, class, keypoints), and non-maximum
// suppression.
#pragma once
// NOLINTBEGIN(modernize-*,performance-enum-size): this is C.

#include <math.h>
#include <stddef.h>
#include <string.h>

#include "kernels/c/detection.h"

#ifdef __cplusplus
namespace kiln::kernels {
#endif

enum { kBoxHeader = 6, kMaxFormulaTerms = 32 };
/// The opcodes of a box formula. Those below kTermNumber push a variable.
enum {
  kTermNumber = 6,
  kTermNegate,
  kTermSigmoid,
  kTermTanh,
  kTermExp,
  kTermAdd,
  kTermSubtract,
  kTermMultiply,
  kTermDivide,
  kTermPower
};

/// One step of a formula in postfix order.
typedef struct FormulaTerm {
  uint32_t code;
  float number;
  KILN_FIELDS(code, number)
} FormulaTerm;

typedef struct HeadGeometry {
  float grid[2], stride, anchor[2];
  KILN_FIELDS(grid, stride, anchor)
} HeadGeometry;

typedef struct BoxAxis {
  float input, scale, offset;
  KILN_FIELDS(input, scale, offset)
} BoxAxis;

typedef struct DecodeParams {
  int32_t capacity, heads;
  bool corners, y_first;
  int32_t bins, keypoints, keypoint_size;
  /// The three formulas lie end to end.
  int32_t first_terms, second_terms, keypoint_terms;
  BoxAxis axes[2];
  bool keypoint_logits;
  KILN_FIELDS(capacity, heads, corners, y_first, bins, keypoints, keypoint_size, first_terms, second_terms,
              keypoint_terms, axes, keypoint_logits)
} DecodeParams;

/// The stack is a ring, so that a damaged formula gives a wrong number and nothing worse.
static inline float EvaluateFormula(const FormulaTerm* terms, int32_t count, const float* variables) {
  float stack[kMaxFormulaTerms] = {0};
  uint32_t top = 0;
  for (const FormulaTerm* term = terms; term != terms + count; ++term) {
    const uint32_t code = term->code;
    const float b = stack[top];
    top = (code <= kTermNumber ? top + 1 : code >= kTermAdd ? top - 1 : top) % kMaxFormulaTerms;
    const float a = stack[top];
    stack[top] = code < kTermNumber      ? variables[code]
                 : code == kTermNumber   ? term->number
                 : code == kTermNegate   ? -b
                 : code == kTermSigmoid  ? 1 / (1 + expf(-b))
                 : code == kTermTanh     ? tanhf(b)
                 : code == kTermExp      ? expf(b)
                 : code == kTermAdd      ? a + b
                 : code == kTermSubtract ? a - b
                 : code == kTermMultiply ? a * b
                 : code == kTermDivide   ? a / b
                                         : powf(a, b);
  }
  return stack[top];
}

/// Distribution focal loss (DFL) decoding: the mean index under the bins' softmax. A single bin is the value itself.
static inline float MeanOfBins(const float* bins, int32_t count) {
  if (count == 1) return bins[0];
  float largest = bins[0];
  for (int32_t i = 1; i < count; ++i) largest = bins[i] > largest ? bins[i] : largest;
  float total = 0;
  float moment = 0;
  for (int32_t i = 0; i < count; ++i) {
    const float weight = expf(bins[i] - largest);
    total += weight;
    moment += weight * (float)i;
  }
  return moment / total;
}

static inline void DecodeRecord(const DecodeParams* p, const HeadGeometry* head, const FormulaTerm* terms,
                                const float* record, float* row) {
  const ptrdiff_t point_values = p->keypoints * p->keypoint_size;
  const float column = fmodf(record[3], head->grid[0]);
  const float cell[2] = {column, (record[3] - column) / head->grid[0]};
  const float* values = record + kRecordHeader;
  const float* points = values + 4 * p->bins;
  const FormulaTerm* second = terms + p->first_terms;
  row[4] = record[0];
  row[5] = record[1];
  memmove(row + kBoxHeader, points, sizeof(float) * (size_t)point_values);
  for (ptrdiff_t k = 0; p->keypoint_logits && k < point_values; ++k) row[kBoxHeader + k] = 1 / (1 + expf(-points[k]));
  for (int axis = 0; axis < 2; ++axis) {
    const BoxAxis along = p->axes[axis];
    const int place = p->y_first ? 1 - axis : axis;
    float variables[] = {0, cell[axis], head->stride, head->anchor[axis], head->grid[axis], along.input};
    variables[0] = MeanOfBins(values + place * p->bins, p->bins);
    const float a = EvaluateFormula(terms, p->first_terms, variables);
    variables[0] = MeanOfBins(values + (2 + place) * p->bins, p->bins);
    const float b = EvaluateFormula(second, p->second_terms, variables);
    row[axis] = (p->corners ? a : a - b / 2) * along.scale + along.offset;
    row[2 + axis] = (p->corners ? b : a + b / 2) * along.scale + along.offset;
    for (ptrdiff_t k = 0; k < point_values; k += p->keypoint_size) {
      variables[0] = points[k + place];
      row[kBoxHeader + k + axis] =
          EvaluateFormula(second + p->second_terms, p->keypoint_terms, variables) * along.scale + along.offset;
    }
  }
}

typedef struct SuppressParams {
  float iou_threshold;
  bool per_class;
  KILN_FIELDS(iou_threshold, per_class)
} SuppressParams;

/// Where an item of a list has its four edges and its 32-bit class.
typedef struct BoxLayout {
  size_t item_bytes, box_at, class_at;
} BoxLayout;

static inline bool BoxesOverlap(const float* a, const float* b, float iou_threshold) {
  const float width = (b[2] < a[2] ? b[2] : a[2]) - (b[0] > a[0] ? b[0] : a[0]);
  const float height = (b[3] < a[3] ? b[3] : a[3]) - (b[1] > a[1] ? b[1] : a[1]);
  if (width <= 0 || height <= 0) return false;
  const float both = width * height;
  return both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both) > iou_threshold;
}

/// Greedy suppression of boxes that are sorted by score. Returns how many are kept. `out` may be `items`.
static inline int32_t SuppressOverlaps(const SuppressParams* p, BoxLayout layout, const uint8_t* items, int32_t count,
                                       uint8_t* out) {
  size_t kept = 0;
  for (; count > 0; --count, items += layout.item_bytes) {
    const float* box = (const float*)(items + layout.box_at);
    bool keeps = IsFinite(box[0]) && IsFinite(box[1]) && IsFinite(box[2]) && IsFinite(box[3]);
    for (size_t k = 0; keeps && k < kept; ++k) {
      const uint8_t* other = out + k * layout.item_bytes;
      keeps = (p->per_class && memcmp(other + layout.class_at, items + layout.class_at, 4) != 0) ||
              !BoxesOverlap((const float*)(other + layout.box_at), box, p->iou_threshold);
    }
    if (keeps) memmove(out + kept++ * layout.item_bytes, items, layout.item_bytes);
  }
  return (int32_t)kept;
}

#ifdef __cplusplus
}  // namespace kiln::kernels
#endif
// NOLINTEND(modernize-*,performance-enum-size)

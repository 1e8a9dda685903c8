// From the records of det_post.h to rows of (left, top, right, bottom, score, class, keypoints).
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/det_post.h"

namespace kiln::kernels {

inline constexpr int kBoxHeader = 6;
inline constexpr uint32_t kMaxFormulaTerms = 32;

/// One step of a formula in postfix order. The codes before kNumber are variables.
struct FormulaTerm {
  // NOLINTNEXTLINE(performance-enum-size): every argument is 32 bits wide.
  enum Code : uint32_t { kNumber = 6, kNegate, kSigmoid, kTanh, kExp, kAdd, kSubtract, kMultiply, kDivide, kPower };
  Code code;
  float number;
};

struct HeadGeometry {
  float grid[2], stride, anchor[2];
};

struct BoxAxisParams {
  float input, scale, offset;
};

struct DecodeParams {
  int32_t capacity, heads;
  int32_t corners, y_first, bins;
  int32_t keypoints, keypoint_size;
  /// The three formulas lie end to end.
  int32_t first_terms, second_terms, keypoint_terms;
  BoxAxisParams axes[2];
};

struct SuppressParams {
  int32_t capacity, row;
  float iou_threshold;
  int32_t per_class;
};

/// The stack is a ring, so that a damaged formula gives a wrong number and nothing worse.
inline float EvaluateFormula(const FormulaTerm* terms, int32_t count, const float* variables) {
  using Term = FormulaTerm;
  float stack[kMaxFormulaTerms] = {};
  uint32_t top = 0;
  for (const Term* term = terms; term != terms + count; ++term) {
    const Term::Code code = term->code;
    const float b = stack[top];
    top = (code <= Term::kNumber ? top + 1 : code >= Term::kAdd ? top - 1 : top) % kMaxFormulaTerms;
    const float a = stack[top];
    stack[top] = code < Term::kNumber      ? variables[code]
                 : code == Term::kNumber   ? term->number
                 : code == Term::kNegate   ? -b
                 : code == Term::kSigmoid  ? 1 / (1 + std::exp(-b))
                 : code == Term::kTanh     ? std::tanh(b)
                 : code == Term::kExp      ? std::exp(b)
                 : code == Term::kAdd      ? a + b
                 : code == Term::kSubtract ? a - b
                 : code == Term::kMultiply ? a * b
                 : code == Term::kDivide   ? a / b
                                           : std::pow(a, b);
  }
  return stack[top];
}

/// The mean index under the softmax of the bins. A single bin is the value itself.
inline float MeanOfBins(const float* bins, int32_t count) {
  if (count == 1) return bins[0];
  float largest = bins[0];
  for (int32_t i = 1; i < count; ++i) largest = bins[i] > largest ? bins[i] : largest;
  float total = 0;
  float moment = 0;
  for (int32_t i = 0; i < count; ++i) {
    const float weight = std::exp(bins[i] - largest);
    total += weight;
    moment += weight * static_cast<float>(i);
  }
  return moment / total;
}

/// False if a record names no head.
inline bool DecodeRecords(const DecodeParams& p, const float* record, const int32_t* count, const HeadGeometry* heads,
                          const FormulaTerm* terms, float* row) {
  const ptrdiff_t point_values = p.keypoints * p.keypoint_size;
  std::memset(row, 0, sizeof(float) * (kBoxHeader + point_values) * p.capacity);
  for (int32_t i = 0; i < *count && i < p.capacity; ++i) {
    const float head_number = record[2];
    if (!(head_number >= 0 && head_number < static_cast<float>(p.heads))) return false;
    const HeadGeometry& head = heads[static_cast<int32_t>(head_number)];
    const float column = std::fmod(record[3], head.grid[0]);
    const float cell[2] = {column, (record[3] - column) / head.grid[0]};
    const float* values = record + kRecordHeader;
    const float* points = values + 4 * p.bins;
    row[4] = record[0];
    row[5] = record[1];
    std::memmove(row + kBoxHeader, points, sizeof(float) * point_values);
    for (int axis = 0; axis < 2; ++axis) {
      const auto apply = [&](int32_t first, int32_t length, float t) {
        const float variables[] = {t, cell[axis], head.stride, head.anchor[axis], head.grid[axis], p.axes[axis].input};
        return EvaluateFormula(terms + first, length, variables);
      };
      const auto in_frame = [&](float position) { return position * p.axes[axis].scale + p.axes[axis].offset; };
      const int place = p.y_first != 0 ? 1 - axis : axis;
      const float a = apply(0, p.first_terms, MeanOfBins(values + place * p.bins, p.bins));
      const float b = apply(p.first_terms, p.second_terms, MeanOfBins(values + (2 + place) * p.bins, p.bins));
      row[axis] = in_frame(p.corners != 0 ? a : a - b / 2);
      row[2 + axis] = in_frame(p.corners != 0 ? b : a + b / 2);
      for (ptrdiff_t k = 0; k < point_values; k += p.keypoint_size) {
        row[kBoxHeader + k + axis] =
            in_frame(apply(p.first_terms + p.second_terms, p.keypoint_terms, points[k + place]));
      }
    }
    record = points + point_values;
    row += kBoxHeader + point_values;
  }
  return true;
}

inline bool BoxesOverlap(const float* a, const float* b, float iou_threshold) {
  const float width = (b[2] < a[2] ? b[2] : a[2]) - (b[0] > a[0] ? b[0] : a[0]);
  const float height = (b[3] < a[3] ? b[3] : a[3]) - (b[1] > a[1] ? b[1] : a[1]);
  if (width <= 0 || height <= 0) return false;
  const float both = width * height;
  return both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both) > iou_threshold;
}

inline void SuppressOverlaps(const SuppressParams& p, const float* box, const int32_t* count, float* out,
                             int32_t* out_count) {
  std::memset(out, 0, sizeof(float) * p.row * p.capacity);
  int32_t kept = 0;
  for (int32_t i = 0; i < *count && i < p.capacity; ++i, box += p.row) {
    bool keeps = std::isfinite(box[0]) && std::isfinite(box[1]) && std::isfinite(box[2]) && std::isfinite(box[3]);
    for (const float* other = out; keeps && other != out + kept * p.row; other += p.row) {
      keeps = (p.per_class != 0 && other[5] != box[5]) || !BoxesOverlap(other, box, p.iou_threshold);
    }
    if (keeps) std::memmove(out + kept++ * p.row, box, sizeof(float) * p.row);
  }
  *out_count = kept;
}

}  // namespace kiln::kernels

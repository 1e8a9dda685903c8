// Picks the cells of a detector's heads that pass a threshold. Where a head's scores are bytes, a cell that does not
// pass costs one comparison of integers.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace kiln::kernels {

// NOLINTBEGIN(performance-enum-size): every argument is 32 bits wide.
enum class ScoreCode : uint32_t { kNone, kSigmoid, kSoftmax };
enum class HeadStorage : uint32_t { kFloat32, kUInt8, kInt8 };
// NOLINTEND(performance-enum-size)

inline constexpr int kMaxHeadTensors = 64;
inline constexpr int kRecordHeader = 4;
inline constexpr int32_t kNoLevel = -256;

struct ScoreFactorParams {
  ScoreCode function;
  float power;
};

struct DetPostParams {
  /// The values of a cell.
  int32_t box_values, keypoint_values, has_objectness, class_values;
  int32_t first_class;
  ScoreFactorParams objectness, classes;
  int32_t capacity, heads, encodings;
  /// 0 for those that are not there.
  int32_t tensor_bytes[kMaxHeadTensors];
};

struct HeadEncoding {
  float scale;
  int32_t zero_point;
};

/// Where one part of a head's cells lies. Element i has encoding number first_encoding + i / run % encodings.
struct HeadPart {
  uint32_t tensor, first, cell_stride, value_stride;
  HeadStorage storage;
  uint32_t first_encoding, run, encodings;
};

struct HeadTable {
  HeadPart box, keypoints, objectness, classes;
  uint32_t cells;
  /// Whether the gate's values are bytes, all in this encoding.
  uint32_t has_levels;
  HeadEncoding levels;
};

/// One head's values and scores.
class HeadReader {
 public:
  HeadReader(const DetPostParams& p, const HeadTable& head, const HeadEncoding* encodings, const void* const* tensors)
      : p_(p), head_(head), encodings_(encodings), tensors_(tensors) {}

  /// The table is not checked on loading.
  bool IsSound() const {
    return head_.cells >= 1 && head_.cells <= 1 << 24 && Fits(head_.box, p_.box_values) &&
           Fits(head_.keypoints, p_.keypoint_values) && Fits(head_.objectness, p_.has_objectness) &&
           Fits(head_.classes, p_.class_values) && (head_.has_levels == 0 || gate().storage != HeadStorage::kFloat32);
  }

  /// Gives the least level that passes, and replaces `threshold` if `given` is a level.
  int32_t LevelFor(int32_t given, float& threshold) const {
    if (head_.has_levels == 0) return kNoLevel;
    int32_t low = gate().storage == HeadStorage::kInt8 ? -128 : 0;
    int32_t high = low + 256;
    if (given >= low) threshold = given < high ? Gate(Real(head_.levels, given)) : NAN;
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      if (Gate(Real(head_.levels, middle)) >= threshold) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  /// If not, neither does the score.
  bool GatePasses(uint32_t cell, int32_t level, float threshold) const {
    if (head_.has_levels == 0) return p_.has_objectness == 0 || Gate(Value(head_.objectness, cell, 0)) >= threshold;
    const HeadPart& part = gate();
    const uint8_t* bytes = static_cast<const uint8_t*>(tensors_[part.tensor]) + Index(part, cell, 0);
    const int flip = part.storage == HeadStorage::kInt8 ? 128 : 0;
    const int32_t end = p_.has_objectness != 0 ? 1 : p_.class_values;
    int largest = 0;
    for (ptrdiff_t i = p_.has_objectness != 0 ? 0 : p_.first_class; i < end; ++i) {
      const int stored = bytes[i * part.value_stride] ^ flip;
      largest = stored > largest ? stored : largest;
    }
    return largest - flip >= level;
  }

  float Score(uint32_t cell, int32_t& chosen) const {
    const float objectness = p_.has_objectness != 0 ? Gate(Value(head_.objectness, cell, 0)) : 1;
    chosen = 0;
    if (p_.class_values == 0) return objectness;
    float best = Value(head_.classes, cell, p_.first_class);
    for (int32_t i = p_.first_class + 1; i < p_.class_values; ++i) {
      if (const float value = Value(head_.classes, cell, i); value > best) {
        best = value;
        chosen = i - p_.first_class;
      }
    }
    if (p_.classes.function != ScoreCode::kSoftmax) return objectness * Factor(p_.classes, best);
    float total = 0;
    for (int32_t i = 0; i < p_.class_values; ++i) total += std::exp(Value(head_.classes, cell, i) - best);
    return objectness * Factor(p_.classes, 1 / total);
  }

  void ReadValues(uint32_t cell, float* out) const {
    for (int32_t i = 0; i < p_.box_values; ++i) *out++ = Value(head_.box, cell, i);
    for (int32_t i = 0; i < p_.keypoint_values; ++i) *out++ = Value(head_.keypoints, cell, i);
  }

 private:
  const HeadPart& gate() const { return p_.has_objectness != 0 ? head_.objectness : head_.classes; }

  bool Fits(const HeadPart& part, int32_t values) const {
    if (values == 0) return true;
    const uint64_t last = part.first + uint64_t{head_.cells - 1} * part.cell_stride +
                          static_cast<uint64_t>(values - 1) * part.value_stride;
    const uint32_t size = part.storage == HeadStorage::kFloat32 ? 4 : 1;
    return part.tensor < kMaxHeadTensors && last < p_.tensor_bytes[part.tensor] / size && part.run >= 1 &&
           part.encodings >= 1 && uint64_t{part.first_encoding} + part.encodings <= static_cast<uint64_t>(p_.encodings);
  }

  static uint32_t Index(const HeadPart& part, uint32_t cell, int32_t value) {
    return part.first + cell * part.cell_stride + static_cast<uint32_t>(value) * part.value_stride;
  }

  static float Real(const HeadEncoding& encoding, int32_t level) {
    return encoding.scale * (static_cast<float>(level) - static_cast<float>(encoding.zero_point));
  }

  float Value(const HeadPart& part, uint32_t cell, int32_t value) const {
    const uint32_t index = Index(part, cell, value);
    if (part.storage == HeadStorage::kFloat32) return static_cast<const float*>(tensors_[part.tensor])[index];
    const int flip = part.storage == HeadStorage::kInt8 ? 128 : 0;
    const uint32_t channel = part.encodings == 1 ? 0 : index / part.run % part.encodings;
    return Real(encodings_[part.first_encoding + channel],
                (static_cast<const uint8_t*>(tensors_[part.tensor])[index] ^ flip) - flip);
  }

  float Factor(const ScoreFactorParams& factor, float x) const {
    if (factor.function == ScoreCode::kSigmoid) x = 1 / (1 + std::exp(-x));
    if ((p_.has_objectness != 0 && p_.class_values > 0) || factor.power != 1) x = x < 0 ? 0 : x > 1 ? 1 : x;
    return factor.power == 1 ? x : std::pow(x, factor.power);
  }

  float Gate(float x) const { return Factor(p_.has_objectness != 0 ? p_.objectness : p_.classes, x); }

  const DetPostParams& p_;
  const HeadTable& head_;
  const HeadEncoding* encodings_;
  const void* const* tensors_;
};

/// Records stay in order of falling score, so when they are full it is the weakest that goes. False if the table of
/// heads is damaged.
inline bool PickCells(const DetPostParams& p, const float* threshold, const int32_t* given_levels,
                      const HeadTable* heads, const HeadEncoding* encodings, const void* const* tensors, float* records,
                      int32_t* count, int32_t* overflow, int32_t* used_levels) {
  const ptrdiff_t size = kRecordHeader + p.box_values + p.keypoint_values;
  std::memset(records, 0, sizeof(float) * size * p.capacity);
  int32_t kept = 0;
  *overflow = 0;
  for (int32_t h = 0; h < p.heads; ++h) {
    const HeadTable head = heads[h];
    const HeadReader reader(p, head, encodings, tensors);
    if (!reader.IsSound()) return false;
    float least_score = *threshold;
    const int32_t level = used_levels[h] = reader.LevelFor(given_levels[h], least_score);
    for (uint32_t cell = 0; cell < head.cells; ++cell) {
      if (!reader.GatePasses(cell, level, least_score)) continue;
      int32_t chosen = 0;
      const float score = reader.Score(cell, chosen);
      if (!(score >= least_score)) continue;

      int32_t place = kept;
      while (place > 0 && records[(place - 1) * size] < score) --place;
      if (kept == p.capacity) {
        *overflow = 1;
      } else {
        ++kept;
      }
      if (place == kept) continue;
      float* record = records + place * size;
      std::memmove(record + size, record, sizeof(float) * size * (kept - 1 - place));
      record[0] = score;
      record[1] = static_cast<float>(chosen);
      record[2] = static_cast<float>(h);
      record[3] = static_cast<float>(cell);
      reader.ReadValues(cell, record + kRecordHeader);
    }
  }
  *count = kept;
  return true;
}

}  // namespace kiln::kernels

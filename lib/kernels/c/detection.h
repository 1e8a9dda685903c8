// Picks the cells of a detector's heads that pass a threshold. Where a head's scores are bytes, a cell that does not
// pass costs one comparison of integers: the threshold becomes a "level", which is a quantised value.
#pragma once
// NOLINTBEGIN(modernize-*,performance-enum-size): this is C.

#include <math.h>
#include <stddef.h>
#include <string.h>

#include "kernels/c/base.h"

#ifdef __cplusplus
namespace kiln::kernels {
#endif

enum { kScoreAsItIs, kScoreSigmoid, kScoreSoftmax };
enum { kStoredFloat32, kStoredUInt8, kStoredInt8 };
enum { kMaxHeadTensors = 64, kRecordHeader = 4, kNoLevel = -256 };

typedef struct ScoreFactorParams {
  int32_t function;
  float power;
  KILN_FIELDS(function, power)
} ScoreFactorParams;

typedef struct DetPostParams {
  /// How many values of each kind a cell has.
  int32_t box_values, keypoint_values, objectness_values, class_values;
  int32_t first_class;
  ScoreFactorParams objectness, classes;
  int32_t capacity, heads, encodings, tensors;
  int32_t tensor_bytes[kMaxHeadTensors];
  KILN_FIELDS(box_values, keypoint_values, objectness_values, class_values, first_class, objectness, classes, capacity,
              heads, encodings, tensors, tensor_bytes)
} DetPostParams;

/// Where one part of a head's cells lies. Element i has encoding number first_encoding + i / run % encodings.
typedef struct HeadPart {
  uint32_t tensor, first, cell_stride, value_stride;
  uint32_t storage;
  uint32_t first_encoding, run, encodings;
  KILN_FIELDS(tensor, first, cell_stride, value_stride, storage, first_encoding, run, encodings)
} HeadPart;

/// A program's constants hold an array of these, in this very layout.
typedef struct HeadTable {
  HeadPart box, keypoints, objectness, classes;
  uint32_t cells;
  /// Whether the values of GateOf are bytes that all have the encoding `levels`.
  uint32_t has_levels;
  ByteEncoding levels;
  KILN_FIELDS(box, keypoints, objectness, classes, cells, has_levels, levels)
} HeadTable;

typedef struct HeadReader {
  const DetPostParams* p;
  HeadTable head;
  const ByteEncoding* encodings;
  const void* const* tensors;
} HeadReader;

/// The gate, which bounds a cell's score from above and so is tested first: the objectness, or else the classes.
static inline const HeadPart* GateOf(const HeadReader* r) {
  return r->p->objectness_values != 0 ? &r->head.objectness : &r->head.classes;
}

static inline bool PartFits(const HeadReader* r, const HeadPart* part, int32_t values) {
  if (values == 0) return true;
  const uint64_t last =
      part->first + (uint64_t)(r->head.cells - 1) * part->cell_stride + (uint64_t)(values - 1) * part->value_stride;
  const uint32_t size = part->storage == kStoredFloat32 ? 4 : 1;
  return part->tensor < (uint32_t)r->p->tensors && last < (uint32_t)r->p->tensor_bytes[part->tensor] / size &&
         part->run >= 1 && part->encodings >= 1 &&
         (uint64_t)part->first_encoding + part->encodings <= (uint64_t)r->p->encodings;
}

/// Loading does not check the table, so each run does.
static inline bool HeadIsSound(const HeadReader* r) {
  const HeadTable* head = &r->head;
  return head->cells >= 1 && head->cells <= 1 << 24 && PartFits(r, &head->box, r->p->box_values) &&
         PartFits(r, &head->keypoints, r->p->keypoint_values) &&
         PartFits(r, &head->objectness, r->p->objectness_values) && PartFits(r, &head->classes, r->p->class_values) &&
         (head->has_levels == 0 || GateOf(r)->storage != kStoredFloat32);
}

static inline uint32_t IndexIn(const HeadPart* part, uint32_t cell, int32_t value) {
  return part->first + cell * part->cell_stride + (uint32_t)value * part->value_stride;
}

static inline float RealOf(ByteEncoding encoding, int32_t level) {
  return encoding.scale * ((float)level - (float)encoding.zero_point);
}

static inline float HeadValue(const HeadReader* r, const HeadPart* part, uint32_t cell, int32_t value) {
  const uint32_t index = IndexIn(part, cell, value);
  if (part->storage == kStoredFloat32) return ((const float*)r->tensors[part->tensor])[index];
  const int flip = part->storage == kStoredInt8 ? 128 : 0;
  const uint32_t channel = part->encodings == 1 ? 0 : index / part->run % part->encodings;
  return RealOf(r->encodings[part->first_encoding + channel],
                (((const uint8_t*)r->tensors[part->tensor])[index] ^ flip) - flip);
}

static inline float ScoreFactorOf(const DetPostParams* p, ScoreFactorParams factor, float x) {
  if (factor.function == kScoreSigmoid) x = 1 / (1 + expf(-x));
  if ((p->objectness_values != 0 && p->class_values > 0) || factor.power != 1) x = x < 0 ? 0 : x > 1 ? 1 : x;
  return factor.power == 1 ? x : powf(x, factor.power);
}

static inline float GateFactor(const DetPostParams* p, float x) {
  return ScoreFactorOf(p, p->objectness_values != 0 ? p->objectness : p->classes, x);
}

/// Returns the gate's least level that passes the threshold. If `given` is a level, it first replaces the threshold.
static inline int32_t LeastLevel(const HeadReader* r, int32_t given, float* threshold) {
  if (r->head.has_levels == 0) return kNoLevel;
  int32_t low = GateOf(r)->storage == kStoredInt8 ? -128 : 0;
  int32_t high = low + 256;
  if (given >= high) return high;
  if (given >= low) *threshold = GateFactor(r->p, RealOf(r->head.levels, given));
  while (low < high) {
    const int32_t middle = low + (high - low) / 2;
    if (GateFactor(r->p, RealOf(r->head.levels, middle)) >= *threshold) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// A quick rejection: if the gate does not pass the threshold, neither does the score.
static inline bool GatePasses(const HeadReader* r, uint32_t cell, int32_t level, float threshold) {
  const bool has_objectness = r->p->objectness_values != 0;
  const HeadPart* part = GateOf(r);
  if (r->head.has_levels == 0) return !has_objectness || GateFactor(r->p, HeadValue(r, part, cell, 0)) >= threshold;
  const uint8_t* bytes = (const uint8_t*)r->tensors[part->tensor] + IndexIn(part, cell, 0);
  const int flip = part->storage == kStoredInt8 ? 128 : 0;
  const int32_t end = has_objectness ? 1 : r->p->class_values;
  int largest = 0;
  for (ptrdiff_t i = has_objectness ? 0 : r->p->first_class; i < end; ++i) {
    const int stored = bytes[i * (ptrdiff_t)part->value_stride] ^ flip;
    largest = stored > largest ? stored : largest;
  }
  return largest - flip >= level;
}

typedef struct PickedCell {
  float score;
  int32_t class_index, head;
  uint32_t cell;
} PickedCell;

static inline void ScoreCell(const HeadReader* r, PickedCell* pick) {
  const DetPostParams* p = r->p;
  const HeadPart* classes = &r->head.classes;
  pick->score = p->objectness_values != 0 ? GateFactor(p, HeadValue(r, &r->head.objectness, pick->cell, 0)) : 1;
  if (p->class_values == 0) return;
  float best = HeadValue(r, classes, pick->cell, p->first_class);
  for (int32_t i = p->first_class + 1; i < p->class_values; ++i) {
    const float value = HeadValue(r, classes, pick->cell, i);
    if (value > best) {
      best = value;
      pick->class_index = i - p->first_class;
    }
  }
  if (p->classes.function == kScoreSoftmax) {
    float total = 0;
    for (int32_t i = 0; i < p->class_values; ++i) total += expf(HeadValue(r, classes, pick->cell, i) - best);
    best = 1 / total;
  }
  pick->score *= ScoreFactorOf(p, p->classes, best);
}

/// A record is floats: the score, class, head and cell, then the values of the box and the keypoints.
static inline void WriteRecord(const HeadReader* r, PickedCell pick, void* record) {
  float* out = (float*)record;
  *out++ = pick.score, *out++ = (float)pick.class_index, *out++ = (float)pick.head, *out++ = (float)pick.cell;
  for (int32_t i = 0; i < r->p->box_values; ++i) *out++ = HeadValue(r, &r->head.box, pick.cell, i);
  for (int32_t i = 0; i < r->p->keypoint_values; ++i) *out++ = HeadValue(r, &r->head.keypoints, pick.cell, i);
}

/// Items that each start with a float score, the best first.
typedef struct RankedList {
  uint8_t* items;
  size_t item_bytes;
  void (*write)(const HeadReader*, PickedCell, void* item);
  int32_t count;
  bool overflowed;
} RankedList;

/// Inserts in order of score. A full list drops its lowest.
static inline void InsertCell(RankedList* list, const HeadReader* r, PickedCell pick) {
  size_t place = (size_t)list->count;
  for (; place > 0; --place) {
    float ahead;
    memcpy(&ahead, list->items + (place - 1) * list->item_bytes, sizeof(ahead));
    if (!(ahead < pick.score)) break;
  }
  if (list->count == r->p->capacity) {
    list->overflowed = true;
  } else {
    ++list->count;
  }
  if (place == (size_t)list->count) return;
  uint8_t* item = list->items + place * list->item_bytes;
  memmove(item + list->item_bytes, item, list->item_bytes * ((size_t)list->count - 1 - place));
  list->write(r, pick, item);
}

/// Gives the least level that passed, as LeastLevel does.
static inline int32_t PickCells(const HeadReader* r, int32_t head, float threshold, int32_t given, RankedList* list) {
  const int32_t level = LeastLevel(r, given, &threshold);
  for (uint32_t cell = 0; cell < r->head.cells; ++cell) {
    if (!GatePasses(r, cell, level, threshold)) continue;
    PickedCell pick = {0, 0, head, cell};
    ScoreCell(r, &pick);
    if (pick.score >= threshold) InsertCell(list, r, pick);
  }
  return level;
}

#ifdef __cplusplus
}  // namespace kiln::kernels
#endif
// NOLINTEND(modernize-*,performance-enum-size)

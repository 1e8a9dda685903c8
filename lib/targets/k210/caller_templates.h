// The C that caller_source.cc puts together. `net_` and `NET_` stand for the model's name, and the other capitals are
// macros that it defines first. The SDK compiles with fast-math, so a test for NaN has to look at the bits.
#pragma once

#include <string_view>

namespace kiln::k210::c {

inline constexpr std::string_view kIsFinite = R"(
static int is_finite(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof(bits));
  return (bits >> 23 & 0xFF) != 0xFF;
}
)";

inline constexpr std::string_view kReadPixel = R"(
static void read_pixel(const uint8_t* frame, size_t i, uint8_t pixel[CHANNELS]) {
$READ
$STORE
}
)";

inline constexpr std::string_view kImageMake = R"(
void net_make_input(const uint8_t* frame, uint8_t* input) {
  for (size_t i = 0; i < WIDTH * HEIGHT; ++i) {
    uint8_t pixel[CHANNELS];
    read_pixel(frame, i, pixel);
    for (size_t c = 0; c < CHANNELS; ++c) input[c * WIDTH * HEIGHT + i] = pixel[c];
  }
}
)";

inline constexpr std::string_view kResize = R"(
static void resize_row(const uint8_t* frame, size_t row, uint8_t out[NEW_WIDTH][CHANNELS]) {
  static uint8_t pixels[KEPT_WIDTH][CHANNELS];
  for (size_t x = 0; x < KEPT_WIDTH; ++x) read_pixel(frame, (TOP + row) * NET_FRAME_WIDTH + LEFT + x, pixels[x]);
  for (size_t x = 0; x < NEW_WIDTH; ++x) {
    for (size_t c = 0; c < CHANNELS; ++c) {
      uint32_t sum = 1u << 21;
      for (size_t k = 0; k < COLUMN_TAPS; ++k) sum += columns[x][1 + k] * pixels[columns[x][0] + k][c];
      out[x][c] = (uint8_t)(sum >> 22);
    }
  }
}

void net_make_input(const uint8_t* frame, uint8_t* input) {
  static uint8_t ring[ROW_TAPS][NEW_WIDTH][CHANNELS];
  size_t next_row = 0;
  memset(input, FILL, NET_INPUT_BYTES);
  for (size_t y = 0; y < NEW_HEIGHT; ++y) {
    const size_t first = rows[y][0];
    if (next_row < first) next_row = first;
    for (; next_row < first + ROW_TAPS; ++next_row) resize_row(frame, next_row, ring[next_row % ROW_TAPS]);
    for (size_t x = 0; x < NEW_WIDTH; ++x) {
      for (size_t c = 0; c < CHANNELS; ++c) {
        uint32_t sum = 1u << 21;
        for (size_t k = 0; k < ROW_TAPS; ++k) sum += rows[y][1 + k] * ring[(first + k) % ROW_TAPS][x][c];
        input[(c * HEIGHT + y) * WIDTH + x] = (uint8_t)(sum >> 22);
      }
    }
  }
}
)";

inline constexpr std::string_view kWarp = R"(
/* With 24 binary places. */
static int invert(const float matrix[6], int64_t inverse[6]) {
  double m[6];
  for (int i = 0; i < 6; ++i) {
    if (!is_finite(matrix[i])) return 0;
    m[i] = matrix[i];
  }
  const double determinant = m[0] * m[4] - m[1] * m[3];
  const double adjugate[6] = {m[4], -m[1], m[1] * m[5] - m[4] * m[2], -m[3], m[0], m[3] * m[2] - m[0] * m[5]};
  for (int i = 0; i < 6; ++i) {
    if (determinant == 0 || fabs(adjugate[i] / determinant) > 0x1p20) return 0;
    inverse[i] = (int64_t)(adjugate[i] / determinant * 0x1p24);
  }
  return 1;
}

void net_make_input(const uint8_t* frame, const float matrix[6], uint8_t* input) {
  int64_t inverse[6];
  memset(input, 0, NET_INPUT_BYTES);
  if (!invert(matrix, inverse)) return;
  for (int i = 0; i < WIDTH * HEIGHT; ++i) {
    /* With 11 binary places. */
    const int64_t x = (inverse[0] * (i % WIDTH) + inverse[1] * (i / WIDTH) + inverse[2]) >> 13;
    const int64_t y = (inverse[3] * (i % WIDTH) + inverse[4] * (i / WIDTH) + inverse[5]) >> 13;
    uint32_t sums[CHANNELS] = {0};
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t column = (x >> 11) + corner % 2, row = (y >> 11) + corner / 2;
      const int64_t weight = (corner % 2 ? x & 2047 : 2048 - (x & 2047)) * (corner / 2 ? y & 2047 : 2048 - (y & 2047));
      uint8_t pixel[CHANNELS];
      if (column < 0 || column >= NET_FRAME_WIDTH || row < 0 || row >= NET_FRAME_HEIGHT) continue;
      read_pixel(frame, (size_t)(row * NET_FRAME_WIDTH + column), pixel);
      for (int c = 0; c < CHANNELS; ++c) sums[c] += (uint32_t)weight * pixel[c];
    }
    for (int c = 0; c < CHANNELS; ++c) input[c * WIDTH * HEIGHT + i] = (uint8_t)((sums[c] + (1u << 21)) >> 22);
  }
}
)";

inline constexpr std::string_view kHeadTypes = R"(
/* Where one part of a head's cells lies. */
typedef struct {
  int output, first, cell_stride, value_stride;
} view;

/* One anchor of one grid. */
typedef struct {
  int cells;
  view box, keypoints, objectness, classes;
  float grid[2], stride, anchor[2];
} head;

typedef struct {
  const float* const* outputs;
  const head* head;
  int index;
} cell_ref;

static float value(cell_ref at, view part, int i) {
  return at.outputs[part.output][part.first + at.index * part.cell_stride + i * part.value_stride];
}

#define SIGMOID(x) (1 / (1 + expf(-(x))))
#define UNIT(x) fminf(fmaxf(x, 0), 1)
)";

inline constexpr std::string_view kBestClass = R"(
static float class_factor(cell_ref at, int* chosen) {
  float x = value(at, at.head->classes, FIRST_CLASS);
  for (int i = FIRST_CLASS + 1; i < CLASS_VALUES; ++i) {
    const float next = value(at, at.head->classes, i);
    if (next > x) {
      x = next;
      *chosen = i - FIRST_CLASS;
    }
  }
$SOFTMAX  return $FACTOR;
}
)";

inline constexpr std::string_view kSoftmax = R"(  float total = 0;
  for (int i = 0; i < CLASS_VALUES; ++i) total += expf(value(at, at.head->classes, i) - x);
  x = 1 / total;
)";

inline constexpr std::string_view kRecord = R"(
static void describe(cell_ref at, net_detection* out) {
  out->head = (int)(at.head - heads);
  out->cell = at.index;
$VALUES}
)";

inline constexpr std::string_view kPlainBoxValue = R"(
static float box_value(cell_ref at, int i) { return value(at, at.head->box, i); }
)";

inline constexpr std::string_view kBinnedBoxValue = R"(
/* The mean index under the softmax of the bins. */
static float box_value(cell_ref at, int i) {
  float largest = value(at, at.head->box, i * BINS), total = 0, moment = 0;
  for (int k = 1; k < BINS; ++k) largest = fmaxf(largest, value(at, at.head->box, i * BINS + k));
  for (int k = 0; k < BINS; ++k) {
    const float weight = expf(value(at, at.head->box, i * BINS + k) - largest);
    total += weight;
    moment += weight * (float)k;
  }
  return moment / total;
}
)";

inline constexpr std::string_view kDecode = R"(
static void describe(cell_ref at, net_detection* out) {
  static const float input[2] = {$INPUT}, scale[2] = {$SCALE}, offset[2] = {$OFFSET};
  const int columns = (int)at.head->grid[0];
  const float cell[2] = {(float)(at.index % columns), (float)(at.index / columns)};
  (void)input;
  (void)cell;
  for (int axis = 0; axis < 2; ++axis) {
    const int place = $PLACE;
    float t = box_value(at, place);
    const float a = $FIRST;
    t = box_value(at, 2 + place);
    const float b = $SECOND;
    out->box[axis] = $LEAST * scale[axis] + offset[axis];
    out->box[2 + axis] = $GREATEST * scale[axis] + offset[axis];
$KEYPOINTS    (void)t;
  }
}
)";

inline constexpr std::string_view kDecodeKeypoints = R"(    for (int k = 0; k < NET_KEYPOINTS; ++k) {
      for (int i = 2; i < KEYPOINT_SIZE; ++i) out->keypoints[k][i] = value(at, at.head->keypoints, k * KEYPOINT_SIZE + i);
      t = value(at, at.head->keypoints, k * KEYPOINT_SIZE + place);
      out->keypoints[k][axis] = $KEYPOINT * scale[axis] + offset[axis];
    }
)";

inline constexpr std::string_view kSuppress = R"(
static int overlap(const float a[4], const float b[4]) {
  const float width = fminf(a[2], b[2]) - fmaxf(a[0], b[0]), height = fminf(a[3], b[3]) - fmaxf(a[1], b[1]);
  const float both = width * height;
  return width > 0 && height > 0 &&
         both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both) > IOU_THRESHOLD;
}

static int suppress(net_detection* list, int count) {
  int kept = 0;
  for (int i = 0; i < count; ++i) {
    const float* box = list[i].box;
    int keeps = is_finite(box[0]) && is_finite(box[1]) && is_finite(box[2]) && is_finite(box[3]);
    for (int k = 0; keeps && k < kept; ++k) {
      keeps = (PER_CLASS && list[k].class_index != list[i].class_index) || !overlap(list[k].box, box);
    }
    if (keeps) list[kept++] = list[i];
  }
  return kept;
}
)";

inline constexpr std::string_view kDetect = R"(
int net_detect(const float* const outputs[NET_OUTPUTS], float threshold, net_detection list[NET_CAPACITY],
    int* overflow) {
  int count = 0;
  if (overflow) *overflow = 0;
  for (cell_ref at = {outputs, heads, 0}; at.head != heads + HEADS; ++at.head) {
    for (at.index = 0; at.index < at.head->cells; ++at.index) {
      int chosen = 0;
$SCORE
      if (!(score >= threshold)) continue;

      int place = count;
      while (place > 0 && list[place - 1].score < score) --place;
      if (count < NET_CAPACITY) {
        ++count;
      } else if (overflow) {
        *overflow = 1;
      }
      if (place == count) continue;
      memmove(list + place + 1, list + place, sizeof(*list) * (size_t)(count - 1 - place));
      list[place].score = score;
      list[place].class_index = chosen;
      describe(at, &list[place]);
    }
  }
  return $COUNT;
}
)";

}  // namespace kiln::k210::c

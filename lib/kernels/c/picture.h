// From a camera's frame to grey or RGB pixels. All is integer arithmetic, so every machine gives the same bytes.
// Results are interleaved if `plane` is 0, and otherwise in planes that lie so many bytes apart.
#pragma once
// NOLINTBEGIN(modernize-*,performance-enum-size): this is C.

#include <math.h>
#include <stddef.h>
#include <string.h>

#include "kernels/c/base.h"

#ifdef __cplusplus
namespace kiln::kernels {
#endif

enum { kRgb888, kRgb888Planar, kBgr888, kRgb565, kRgb565BigEndian, kGrey };

typedef struct FrameParams {
  int32_t format;
  int32_t width, height;
  /// Of the result: 1 or 3.
  int32_t channels;
  KILN_FIELDS(format, width, height, channels)
} FrameParams;

/// Whether the frame already has the result's pixel format.
static inline bool IsUnpacked(const FrameParams* frame) {
  return frame->format == (frame->channels == 1 ? kGrey : kRgb888);
}

static inline void StorePixel(int32_t channels, uint32_t red, uint32_t green, uint32_t blue, uint8_t* out) {
  if (channels == 1) {
    out[0] = (uint8_t)((299 * red + 587 * green + 114 * blue + 500) / 1000);
  } else {
    out[0] = (uint8_t)red, out[1] = (uint8_t)green, out[2] = (uint8_t)blue;
  }
}

/// Returns `count` pixels from number `first` on: converted into `buffer`, or in place if they need no conversion.
static inline const uint8_t* ReadPixels(const FrameParams* frame, const uint8_t* in, ptrdiff_t first, ptrdiff_t count,
                                        uint8_t* buffer) {
  const int32_t channels = frame->channels;
  if (IsUnpacked(frame)) return in + first * channels;
  if (frame->format == kRgb565 || frame->format == kRgb565BigEndian) {
    const int high = frame->format == kRgb565 ? 1 : 0;
    for (ptrdiff_t i = 0; i < count; ++i) {
      const uint32_t word = (uint32_t)in[2 * (first + i) + high] << 8 | in[2 * (first + i) + 1 - high];
      // The top bits repeat at the bottom.
      StorePixel(channels, (word >> 11) * 33 >> 2, (word >> 5 & 63) * 65 >> 4, (word & 31) * 33 >> 2,
                 buffer + i * channels);
    }
    return buffer;
  }
  const bool planar = frame->format == kRgb888Planar, grey = frame->format == kGrey;
  const bool reversed = frame->format == kBgr888;
  const ptrdiff_t pixel_stride = planar || grey ? 1 : 3;
  const ptrdiff_t channel_stride = planar ? frame->width * frame->height : grey ? 0 : reversed ? -1 : 1;
  for (ptrdiff_t i = 0; i < count; ++i) {
    const uint8_t* red = in + (first + i) * pixel_stride + (reversed ? 2 : 0);
    StorePixel(channels, red[0], red[channel_stride], red[2 * channel_stride], buffer + i * channels);
  }
  return buffer;
}

static inline void MakeImage(const FrameParams* frame, const uint8_t* in, ptrdiff_t plane, uint8_t* out) {
  const ptrdiff_t count = frame->width * frame->height;
  if (plane == 0) {
    const uint8_t* pixels = ReadPixels(frame, in, 0, count, out);
    if (pixels != out) memmove(out, pixels, (size_t)(count * frame->channels));
    return;
  }
  for (ptrdiff_t i = 0; i < count; ++i) {
    uint8_t buffer[3];
    const uint8_t* pixel = ReadPixels(frame, in, i, 1, buffer);
    for (int c = 0; c < frame->channels; ++c) out[c * plane + i] = pixel[c];
  }
}

// ---- Resize. An axis has a table with an entry for each result: its first source sample, then the weights.

enum { kResizeWeightBits = 22, kResizeHalf = 1 << (kResizeWeightBits - 1) };

/// `kept` samples of the frame from `start` become the first `made` of the result's `size`.
typedef struct ResizeAxis {
  int32_t start, kept, made, size;
  int32_t taps;
  KILN_FIELDS(start, kept, made, size, taps)
} ResizeAxis;

typedef struct ResizeParams {
  FrameParams frame;
  ResizeAxis x, y;
  int32_t fill;
  KILN_FIELDS(frame, x, y, fill)
} ResizeParams;

/// A row of accumulators, a row of the frame, and a ring buffer of the resized rows that one row of the result needs.
static inline int64_t ResizeScratchBytes(const ResizeParams* p) {
  return (((int64_t)4 + p->y.taps) * p->x.made + p->x.kept) * p->frame.channels;
}

/// Loading does not check a table, so its starts are clamped here.
static inline ptrdiff_t FirstSample(ResizeAxis axis, const uint32_t* entry) {
  const uint32_t last = (uint32_t)(axis.kept - axis.taps);
  return (ptrdiff_t)(entry[0] < last ? entry[0] : last);
}

static inline void ResizeRow(ResizeAxis axis, int channels, const uint32_t* entry, const uint8_t* in, uint8_t* out) {
  for (int32_t x = 0; x < axis.made; ++x, entry += 1 + axis.taps, out += channels) {
    const uint8_t* pixel = in + FirstSample(axis, entry) * channels;
    uint32_t red = kResizeHalf, green = kResizeHalf, blue = kResizeHalf;
    if (channels == 1) {
      for (int32_t k = 0; k < axis.taps; ++k) red += entry[1 + k] * pixel[k];
    } else {
      for (int32_t k = 1; k <= axis.taps; ++k, pixel += 3) {
        red += entry[k] * pixel[0];
        green += entry[k] * pixel[1];
        blue += entry[k] * pixel[2];
      }
      out[1] = (uint8_t)(green >> kResizeWeightBits);
      out[2] = (uint8_t)(blue >> kResizeWeightBits);
    }
    out[0] = (uint8_t)(red >> kResizeWeightBits);
  }
}

static inline void ResizeFrame(const ResizeParams* p, const uint8_t* in, const uint32_t* columns, const uint32_t* rows,
                               ptrdiff_t plane, uint8_t* out, uint32_t* scratch) {
  const int channels = p->frame.channels;
  const ptrdiff_t made = p->x.made * channels;
  uint32_t* sums = scratch;
  uint8_t* unpacked = (uint8_t*)(sums + made);
  uint8_t* ring = unpacked + p->x.kept * channels;
  memset(out, p->fill, (size_t)p->x.size * (size_t)p->y.size * (size_t)channels);

  ptrdiff_t next_row = 0;
  for (ptrdiff_t y = 0; y < p->y.made; ++y, rows += 1 + p->y.taps) {
    for (ptrdiff_t i = 0; i < made; ++i) sums[i] = kResizeHalf;
    for (int32_t k = 0; k < p->y.taps; ++k) {
      const ptrdiff_t row = FirstSample(p->y, rows) + k;
      uint8_t* resized = ring + row % p->y.taps * made;
      if (row >= next_row) {
        const ptrdiff_t first = (p->y.start + row) * p->frame.width + p->x.start;
        ResizeRow(p->x, channels, columns, ReadPixels(&p->frame, in, first, p->x.kept, unpacked), resized);
        next_row = row + 1;
      }
      const uint32_t weight = rows[1 + k];
      for (ptrdiff_t i = 0; i < made; ++i) sums[i] += weight * resized[i];
    }
    uint8_t* line = out + y * p->x.size * (plane == 0 ? channels : 1);
    if (plane == 0) {
      for (ptrdiff_t i = 0; i < made; ++i) line[i] = (uint8_t)(sums[i] >> kResizeWeightBits);
      continue;
    }
    for (int c = 0; c < channels; ++c, line += plane) {
      for (ptrdiff_t x = 0; x < p->x.made; ++x) line[x] = (uint8_t)(sums[x * channels + c] >> kResizeWeightBits);
    }
  }
}

// ---- Warp

typedef struct WarpParams {
  FrameParams frame;
  int32_t width, height;
  KILN_FIELDS(frame, width, height)
} WarpParams;

/// The inverse, with 24 fractional bits. False if there is none, or if it is so large that positions could overflow.
static inline bool InvertAffine(const float* matrix, int64_t* inverse) {
  double m[6];
  for (int i = 0; i < 6; ++i) {
    if (!IsFinite(matrix[i])) return false;
    m[i] = matrix[i];
  }
  const double determinant = m[0] * m[4] - m[1] * m[3];
  const double adjugate[6] = {m[4], -m[1], m[1] * m[5] - m[4] * m[2], -m[3], m[0], m[3] * m[2] - m[0] * m[5]};
  for (int i = 0; i < 6; ++i) {
    if (determinant == 0 || fabs(adjugate[i] / determinant) > 0x1p20) return false;
    inverse[i] = (int64_t)(adjugate[i] / determinant * 0x1p24);
  }
  return true;
}

static inline void WarpFrame(const WarpParams* p, const uint8_t* in, const float* matrix, ptrdiff_t plane,
                             uint8_t* out) {
  enum { kBits = 11, kOne = 1 << kBits };
  const FrameParams frame = p->frame;
  const ptrdiff_t pixel_stride = plane == 0 ? frame.channels : 1, channel_stride = plane == 0 ? 1 : plane;
  memset(out, 0, (size_t)p->width * (size_t)p->height * (size_t)frame.channels);
  int64_t inverse[6];
  if (!InvertAffine(matrix, inverse)) return;
  for (int32_t row = 0; row < p->height; ++row) {
    for (int32_t column = 0; column < p->width; ++column, out += pixel_stride) {
      const int64_t x = (inverse[0] * column + inverse[1] * row + inverse[2]) >> (24 - kBits);
      const int64_t y = (inverse[3] * column + inverse[4] * row + inverse[5]) >> (24 - kBits);
      const uint32_t across = (uint32_t)x % kOne, down = (uint32_t)y % kOne;
      uint32_t sums[3] = {0, 0, 0};
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t at_x = (x >> kBits) + corner % 2;
        const int64_t at_y = (y >> kBits) + corner / 2;
        if (at_x < 0 || at_x >= frame.width || at_y < 0 || at_y >= frame.height) continue;
        uint8_t buffer[3];
        const uint8_t* pixel = ReadPixels(&frame, in, (ptrdiff_t)(at_y * frame.width + at_x), 1, buffer);
        const uint32_t weight = (corner % 2 == 1 ? across : kOne - across) * (corner / 2 == 1 ? down : kOne - down);
        for (int c = 0; c < frame.channels; ++c) sums[c] += weight * pixel[c];
      }
      for (int c = 0; c < frame.channels; ++c)
        out[c * channel_stride] = (uint8_t)((sums[c] + kOne * kOne / 2) >> 2 * kBits);
    }
  }
}

#ifdef __cplusplus
}  // namespace kiln::kernels
#endif
// NOLINTEND(modernize-*,performance-enum-size)

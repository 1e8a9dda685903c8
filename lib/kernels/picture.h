// From a camera's frame to rows of grey or RGB pixels. All is integer arithmetic, so every machine gives the same
// bytes.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace kiln::kernels {

// NOLINTNEXTLINE(performance-enum-size): every argument is 32 bits wide.
enum class FrameFormat : uint32_t { kRgb888, kRgb888Planar, kBgr888, kRgb565, kRgb565BigEndian, kGrey };

struct FrameParams {
  FrameFormat format;
  int32_t width, height;
  /// Of the result: 1 or 3.
  int32_t channels;
};

/// `kept` samples of the frame from `start` become the first `made` of the result's `size`.
struct ResizeAxisParams {
  int32_t start, kept, made, size;
  int32_t taps;
};

struct ResizeParams {
  FrameParams frame;
  ResizeAxisParams x, y;
  int32_t fill;
};

struct WarpParams {
  FrameParams frame;
  int32_t width, height;
};

/// Whether the frame's bytes are the result's kind of pixels already.
inline bool IsUnpacked(const FrameParams& frame) {
  return frame.format == (frame.channels == 1 ? FrameFormat::kGrey : FrameFormat::kRgb888);
}

template <class Read>
inline void StorePixels(int32_t channels, ptrdiff_t count, uint8_t* out, Read read) {
  for (ptrdiff_t i = 0; i < count; ++i, out += channels) {
    uint32_t rgb[3];
    read(i, rgb);
    if (channels == 1) {
      out[0] = static_cast<uint8_t>((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
    } else {
      for (int c = 0; c < 3; ++c) out[c] = static_cast<uint8_t>(rgb[c]);
    }
  }
}

/// `count` pixels from number `first` on. They are in `buffer`, unless they can be read where they lie.
inline const uint8_t* ReadPixels(const FrameParams& frame, const uint8_t* in, ptrdiff_t first, ptrdiff_t count,
                                 uint8_t* buffer) {
  if (IsUnpacked(frame)) return in + first * frame.channels;
  if (frame.format == FrameFormat::kRgb565 || frame.format == FrameFormat::kRgb565BigEndian) {
    const int high = frame.format == FrameFormat::kRgb565 ? 1 : 0;
    StorePixels(frame.channels, count, buffer, [=](ptrdiff_t i, uint32_t* rgb) {
      const uint32_t word = in[2 * (first + i) + high] << 8 | in[2 * (first + i) + 1 - high];
      rgb[0] = (word >> 11) * 33 >> 2;  // The top bits repeat at the bottom.
      rgb[1] = (word >> 5 & 63) * 65 >> 4;
      rgb[2] = (word & 31) * 33 >> 2;
    });
    return buffer;
  }
  const bool planar = frame.format == FrameFormat::kRgb888Planar;
  const bool grey = frame.format == FrameFormat::kGrey;
  const bool reversed = frame.format == FrameFormat::kBgr888;
  const ptrdiff_t pixel_stride = planar || grey ? 1 : 3;
  const ptrdiff_t channel_stride = planar ? frame.width * frame.height : grey ? 0 : reversed ? -1 : 1;
  const uint8_t* red = in + first * pixel_stride + (reversed ? 2 : 0);
  StorePixels(frame.channels, count, buffer, [=](ptrdiff_t i, uint32_t* rgb) {
    for (int c = 0; c < 3; ++c) rgb[c] = red[i * pixel_stride + c * channel_stride];
  });
  return buffer;
}

inline void MakeImage(const FrameParams& frame, const uint8_t* in, uint8_t* out) {
  const ptrdiff_t count = frame.width * frame.height;
  const uint8_t* pixels = ReadPixels(frame, in, 0, count, out);
  if (pixels != out) std::memmove(out, pixels, count * frame.channels);
}

// ---- Resize. An axis has a table with an entry for each result: its first source sample, then the weights.

inline constexpr int kResizeWeightBits = 22;
inline constexpr uint32_t kResizeHalf = 1 << (kResizeWeightBits - 1);

/// A row of sums, a row of the frame, and a ring of the resized rows that one row of the result needs.
inline int64_t ResizeScratchBytes(const ResizeParams& p) {
  return ((int64_t{4} + p.y.taps) * p.x.made + p.x.kept) * p.frame.channels;
}

/// A table is not checked on loading, so a start is limited here.
inline ptrdiff_t FirstTap(const ResizeAxisParams& axis, const uint32_t* entry) {
  const auto last = static_cast<uint32_t>(axis.kept - axis.taps);
  return static_cast<ptrdiff_t>(entry[0] < last ? entry[0] : last);
}

template <int kChannels>
inline void ResizeRow(const ResizeAxisParams axis, const uint32_t* entry, const uint8_t* in, uint8_t* out) {
  for (int32_t x = 0; x < axis.made; ++x, entry += 1 + axis.taps, out += kChannels) {
    const uint8_t* pixel = in + FirstTap(axis, entry) * kChannels;
    uint32_t red = kResizeHalf, green = kResizeHalf, blue = kResizeHalf;
    for (int32_t k = 1; k <= axis.taps; ++k, pixel += kChannels) {
      red += entry[k] * pixel[0];
      green += entry[k] * pixel[kChannels / 2];
      blue += entry[k] * pixel[kChannels - 1];
    }
    out[0] = static_cast<uint8_t>(red >> kResizeWeightBits);
    out[kChannels / 2] = static_cast<uint8_t>(green >> kResizeWeightBits);
    out[kChannels - 1] = static_cast<uint8_t>(blue >> kResizeWeightBits);
  }
}

inline void ResizeFrame(const ResizeParams& p, const uint8_t* in, const uint32_t* columns, const uint32_t* rows,
                        uint8_t* out, uint8_t* scratch) {
  const ptrdiff_t made = p.x.made * p.frame.channels;
  const ptrdiff_t line = p.x.size * p.frame.channels;
  auto* sums = reinterpret_cast<uint32_t*>(scratch);
  uint8_t* unpacked = scratch + 4 * made;
  uint8_t* ring = unpacked + p.x.kept * p.frame.channels;
  std::memset(out, p.fill, line * p.y.size);

  ptrdiff_t next_row = 0;
  for (int32_t y = 0; y < p.y.made; ++y, rows += 1 + p.y.taps, out += line) {
    for (ptrdiff_t i = 0; i < made; ++i) sums[i] = kResizeHalf;
    for (int32_t k = 0; k < p.y.taps; ++k) {
      const ptrdiff_t row = FirstTap(p.y, rows) + k;
      uint8_t* resized = ring + row % p.y.taps * made;
      if (row >= next_row) {
        const uint8_t* pixels =
            ReadPixels(p.frame, in, (p.y.start + row) * p.frame.width + p.x.start, p.x.kept, unpacked);
        (p.frame.channels == 1 ? ResizeRow<1> : ResizeRow<3>)(p.x, columns, pixels, resized);
        next_row = row + 1;
      }
      const uint32_t weight = rows[1 + k];
      for (ptrdiff_t i = 0; i < made; ++i) sums[i] += weight * resized[i];
    }
    for (ptrdiff_t i = 0; i < made; ++i) out[i] = static_cast<uint8_t>(sums[i] >> kResizeWeightBits);
  }
}

// ---- Warp

/// With 24 binary places. False if there is none, or if it is so large that positions could overflow.
inline bool InvertAffine(const float* matrix, int64_t* inverse) {
  double m[6];
  for (int i = 0; i < 6; ++i) m[i] = matrix[i];
  const double determinant = m[0] * m[4] - m[1] * m[3];
  const double adjugate[6] = {m[4], -m[1], m[1] * m[5] - m[4] * m[2], -m[3], m[0], m[3] * m[2] - m[0] * m[5]};
  for (int i = 0; i < 6; ++i) {
    const double element = adjugate[i] / determinant;
    if (!(std::fabs(element) <= 0x1p20)) return false;
    inverse[i] = static_cast<int64_t>(element * 0x1p24);
  }
  return true;
}

inline void WarpFrame(const WarpParams& p, const uint8_t* in, const float* matrix, uint8_t* out) {
  constexpr int kBits = 11;
  constexpr uint32_t kOne = 1 << kBits;
  const FrameParams frame = p.frame;
  std::memset(out, 0, static_cast<size_t>(p.width) * p.height * frame.channels);
  int64_t inverse[6];
  if (!InvertAffine(matrix, inverse)) return;
  for (int32_t row = 0; row < p.height; ++row) {
    for (int32_t column = 0; column < p.width; ++column, out += frame.channels) {
      const int64_t x = (inverse[0] * column + inverse[1] * row + inverse[2]) >> (24 - kBits);
      const int64_t y = (inverse[3] * column + inverse[4] * row + inverse[5]) >> (24 - kBits);
      const auto across = static_cast<uint32_t>(x) % kOne;
      const auto down = static_cast<uint32_t>(y) % kOne;
      uint32_t sums[3] = {};
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t at_x = (x >> kBits) + corner % 2;
        const int64_t at_y = (y >> kBits) + corner / 2;
        if (at_x < 0 || at_x >= frame.width || at_y < 0 || at_y >= frame.height) continue;
        uint8_t buffer[3];
        const uint8_t* pixel = ReadPixels(frame, in, static_cast<ptrdiff_t>(at_y * frame.width + at_x), 1, buffer);
        const uint32_t weight = (corner % 2 == 1 ? across : kOne - across) * (corner / 2 == 1 ? down : kOne - down);
        for (int c = 0; c < frame.channels; ++c) sums[c] += weight * pixel[c];
      }
      for (int c = 0; c < frame.channels; ++c) out[c] = static_cast<uint8_t>((sums[c] + kOne * kOne / 2) >> 2 * kBits);
    }
  }
}

}  // namespace kiln::kernels

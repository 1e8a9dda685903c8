#pragma once

#include <cstdint>
#include <vector>

#include "kiln/base/bytes.h"
#include "kiln/base/net_info.h"
#include "kiln/base/status.h"

namespace kiln {

/// Rows of interleaved 8-bit samples: grey, or red, green and blue.
struct Image {
  int64_t width = 0;
  int64_t height = 0;
  int64_t channels = 0;
  std::vector<uint8_t> pixels;

  uint8_t* at(int64_t x, int64_t y) { return &pixels[(y * width + x) * channels]; }
  const uint8_t* at(int64_t x, int64_t y) const { return &pixels[(y * width + x) * channels]; }
};

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;

/// Decodes a JPEG, PNG, BMP or PPM file to RGB, turned as its EXIF data says. Alpha is dropped.
StatusOr<Image> DecodeImage(ByteView file);

/// Luma of an RGB image by ITU-R BT.601.
Image ToGrey(const Image& image);

/// Stretches with a triangle filter that widens when shrinking, as Pillow's BILINEAR does.
Image Resize(const Image& image, int64_t width, int64_t height);

Image FitTo(const Image& image, int64_t width, int64_t height, const Fit& fit);

}  // namespace kiln

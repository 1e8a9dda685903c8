#pragma once

#include <cstdint>
#include <vector>

#include "kiln/base/bytes.h"
#include "kiln/base/status.h"

namespace kiln {

/// Rows of interleaved 8-bit samples: grey, or red, green and blue.
struct Image {
  int64_t width = 0;
  int64_t height = 0;
  int64_t channels = 0;
  std::vector<uint8_t> pixels;
};

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;

/// Decodes a JPEG or PNG file to RGB. Alpha is dropped.
StatusOr<Image> DecodeImage(ByteView file);

/// Luma of an RGB image by ITU-R BT.601.
Image ToGrey(const Image& image);

/// Stretches with a triangle filter that widens when shrinking, as Pillow's BILINEAR does.
Image Resize(const Image& image, int64_t width, int64_t height);

}  // namespace kiln

#pragma once

#include <string>

#include "kiln/base/image.h"
#include "kiln/base/status.h"

namespace kiln {

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;

/// Decodes a JPEG, PNG, BMP or PPM file to RGB, turned as its EXIF data says. Alpha is dropped.
StatusOr<Image> DecodeImage(ByteView file);

StatusOr<Bytes> EncodePng(const Image& image);

}  // namespace kiln

#pragma once

#include <string>

#include "kiln/base/status.h"
#include "kiln/pipeline/image.h"

namespace kiln {

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;

/// By its suffix, in any letter case. That includes the kinds that DecodeImage refuses.
bool IsPictureFile(const std::string& path);

/// Decodes a JPEG, PNG, WebP, BMP or PPM file to 8-bit RGB, turned as its EXIF data says. Alpha is dropped. It is an
/// error if that leaves nothing of the picture.
StatusOr<Image> DecodeImage(ByteView file);

StatusOr<Bytes> EncodePng(const Image& image);

}  // namespace kiln

// One decoder for each image format. All give RGB.
#pragma once

#include "kiln/data/image_file.h"

namespace kiln {

StatusOr<Image> DecodeJpeg(ByteView file);
StatusOr<Image> DecodePng(ByteView file);
StatusOr<Image> DecodeBmp(ByteView file);
StatusOr<Image> DecodePnm(ByteView file);

/// Black, or an error if the size is empty or over the limit.
StatusOr<Image> NewImage(int64_t width, int64_t height);

/// The picture as it is meant to be seen, by the orientation tag in `exif`, which starts at its TIFF header.
Image Upright(Image image, ByteView exif);

}  // namespace kiln

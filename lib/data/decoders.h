// One decoder for each image format. All give RGB.
#pragma once

#include <bitset>

#include "kiln/data/image_file.h"

namespace kiln {

StatusOr<Image> DecodeJpeg(ByteView file);
StatusOr<Image> DecodePng(ByteView file);
StatusOr<Image> DecodeWebp(ByteView file);
StatusOr<Image> DecodeBmp(ByteView file);
StatusOr<Image> DecodePnm(ByteView file);

/// Black, or an error if the size is empty or over the limit.
StatusOr<Image> NewImage(int64_t width, int64_t height);

/// Takes samples of up to 16 bits to 8, and notices if that leaves too few levels, as with a depth map.
class DepthReducer {
 public:
  explicit DepthReducer(int64_t white) : white_(white) {}

  uint8_t operator()(int64_t sample);
  Status Check() const;

 private:
  int64_t white_;
  std::bitset<1 << 16> samples_;
  std::bitset<1 << 8> levels_;
};

/// An error if the picture's shapes are only in `alpha`, which has a value for each pixel, or none at all.
Status CheckVisibleWithout(std::span<const uint8_t> alpha, const Image& image);

/// What a JPEG has before its EXIF data, and some WebP files too.
inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

/// The picture as it is meant to be seen, by the orientation tag in `exif`, which starts at its TIFF header.
Image Upright(Image image, ByteView exif);

}  // namespace kiln

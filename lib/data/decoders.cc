#include "data/decoders.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <absl/strings/ascii.h>

#include "kiln/base/path.h"

namespace kiln {
namespace {

// From 1 to 8. It is 1, which is upright, if the data is damaged or has no such tag.
uint32_t Orientation(ByteView exif) {
  const bool big_endian = AsText(exif).starts_with("MM");
  const auto read = [&](uint64_t offset, uint64_t size) {
    uint32_t value = 0;
    for (uint64_t i = 0; i < size && offset + size <= exif.size(); ++i) {
      value = value << 8 | exif[offset + (big_endian ? i : size - 1 - i)];
    }
    return value;
  };
  constexpr uint32_t kTag = 0x112;
  constexpr uint64_t kEntryBytes = 12;
  const uint64_t directory = read(4, 4);
  for (uint64_t i = 0; i < read(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + i * kEntryBytes;
    const uint32_t value = read(entry + 8, 2);
    if (read(entry, 2) == kTag && value >= 1 && value <= 8) return value;
  }
  return 1;
}

}  // namespace

StatusOr<Image> NewImage(int64_t width, int64_t height) {
  if (width <= 0 || height <= 0) return Invalid("its size is %dx%d", width, height);
  if (width > kMaxImagePixels / height) {
    return TooLarge("%dx%d is over the limit of %d pixels", width, height, kMaxImagePixels);
  }
  return Image{width, height, 3, std::vector<uint8_t>(width * height * 3)};
}

uint8_t DepthReducer::operator()(int64_t sample) {
  sample = std::min(sample, white_);
  const int64_t level = (sample * 255 + white_ / 2) / white_;
  samples_.set(sample);
  levels_.set(level);
  return static_cast<uint8_t>(level);
}

Status DepthReducer::Check() const {
  constexpr size_t kFewestLevels = 64;
  if (levels_.none() || levels_.count() >= kFewestLevels || samples_.count() < 2 * levels_.count()) return OkStatus();
  return Unsupported(
      "its %d different 16-bit values would become %d levels of 8 bits; stretch it to the whole range, or give the "
      "values as a .npy",
      samples_.count(), levels_.count());
}

Status CheckVisibleWithout(std::span<const uint8_t> alpha, const Image& image) {
  constexpr int kFaintestInk = 64, kSameColour = 8;
  if (alpha.empty()) return OkStatus();
  const auto [clearest, densest] = std::ranges::minmax(alpha);
  if (densest - clearest < kFaintestInk) return OkStatus();

  std::array<double, 3> ground{};
  const auto clear_pixels = static_cast<double>(std::ranges::count(alpha, clearest));
  for (size_t i = 0; i < image.pixels.size(); ++i)
    ground[i % 3] += alpha[i / 3] == clearest ? image.pixels[i] / clear_pixels : 0;
  int64_t inked = 0, lost = 0;
  for (size_t i = 0; i < alpha.size(); ++i) {
    if (2 * alpha[i] <= clearest + densest) continue;
    const auto is_like = [](double a, double b) { return std::abs(a - b) <= kSameColour; };
    ++inked;
    lost += std::equal(ground.begin(), ground.end(), &image.pixels[3 * i], is_like) ? 1 : 0;
  }
  if (4 * lost <= 3 * inked) return OkStatus();
  return Unsupported("what it shows is only in its alpha channel, which is dropped; save it on an opaque background");
}

Image Upright(Image image, ByteView exif) {
  const uint32_t orientation = Orientation(exif);
  if (orientation == 1) return image;
  // What is done to the stored rows and columns, before any transposing.
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transpose = orientation >= 5;

  Image turned = image;
  if (transpose) std::swap(turned.width, turned.height);
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      const int64_t u = mirror_x ? image.width - 1 - x : x;
      const int64_t v = mirror_y ? image.height - 1 - y : y;
      std::copy_n(image.at(x, y), image.channels, transpose ? turned.at(v, u) : turned.at(u, v));
    }
  }
  return turned;
}

bool IsPictureFile(const std::string& path) {
  constexpr std::string_view kSuffixes[] = {".jpg",  ".jpeg", ".jpe",  ".jfif", ".png", ".webp", ".bmp", ".dib",
                                            ".ppm",  ".pgm",  ".pnm",  ".pbm",  ".pam", ".gif",  ".tif", ".tiff",
                                            ".heic", ".heif", ".avif", ".jxl",  ".jp2", ".tga",  ".exr", ".dng"};
  return std::ranges::count(kSuffixes, absl::AsciiStrToLower(Utf8(NativePath(path).extension()))) > 0;
}

StatusOr<Image> DecodeImage(ByteView file) {
  return Guarded([&]() -> StatusOr<Image> {
    using Decoder = StatusOr<Image> (*)(ByteView);
    constexpr std::pair<std::string_view, Decoder> kSignatures[] = {
        {"\xFF\xD8", DecodeJpeg}, {"\x89PNG", DecodePng}, {"RIFF", DecodeWebp}, {"BM", DecodeBmp},
        {"P2", DecodePnm},        {"P3", DecodePnm},      {"P5", DecodePnm},    {"P6", DecodePnm}};
    for (const auto& [signature, decode] : kSignatures) {
      if (AsText(file).starts_with(signature)) return WithContext(decode(file), "cannot decode the image");
    }
    return Invalid("this is not a JPEG, PNG, WebP, BMP or PPM image; convert it to one of those");
  });
}

}  // namespace kiln

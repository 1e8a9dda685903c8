// Pictures of 8-bit samples: how cameras store them, and how they are brought to another size. Data sets and the
// ops of the pipeline both mean what is defined here.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/base/bytes.h"
#include "kiln/base/net_info.h"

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

/// With 1 or 3 channels. Grey is luma by ITU-R BT.601.
Image WithChannels(Image image, int64_t channels);

/// RGB565 has red in its top bits.
enum class PixelFormat : uint8_t { kRgb888, kRgb888Planar, kBgr888, kRgb565, kRgb565BigEndian, kGrey };
std::string_view Name(PixelFormat format);
constexpr PixelFormat Last(PixelFormat) { return PixelFormat::kGrey; }

/// A picture as it lies in a tensor of bytes.
struct Frame {
  PixelFormat format;
  int64_t width, height;

  /// Absent unless the tensor has the shape of one picture.
  static std::optional<Frame> Of(const TensorInfo& tensor);
  static std::optional<Frame> Of(const Shape& shape, PixelFormat format);

  Shape shape() const;
  Layout layout() const { return format == PixelFormat::kRgb888Planar ? Layout::kNchw : Layout::kNhwc; }
  /// As TensorInfo::pixel_coding has it.
  std::string_view coding() const;

  /// `image` has the frame's size.
  std::vector<uint8_t> Pack(Image image) const;
  /// Five or six bits become eight by repeating the top ones.
  Image Unpack(ByteView bytes) const;
};

enum class ResizeFilter : uint8_t {
  kNearest,
  /// Between the two nearest samples on each axis, as OpenCV's INTER_LINEAR.
  kBilinear,
  /// The same triangle, widened when shrinking so that every sample counts, as Pillow's BILINEAR.
  kAntialiased,
};
std::string_view Name(ResizeFilter filter);
constexpr ResizeFilter Last(ResizeFilter) { return ResizeFilter::kAntialiased; }

/// The fixed-point filter that resizes one axis. The horizontal pass comes first and then the vertical, and each rounds
/// to 8 bits.
struct Taps {
  static constexpr int kWeightBits = 22;
  static Taps For(int64_t from, int64_t to, ResizeFilter filter);

  /// How many source samples make one result.
  int64_t count = 0;
  /// For each result: the index of the first of them, and then their weights.
  std::vector<int32_t> table;
};

/// The part of a picture that a Fit keeps, and its size once it lies at the top left of the result.
struct FittedArea {
  int64_t left, top, kept_width, kept_height;
  int64_t new_width, new_height;

  static FittedArea For(int64_t from_width, int64_t from_height, int64_t width, int64_t height, const Fit& fit);

  /// A position in the result, times these and plus (left, top), is that position in the picture.
  float x_scale() const { return static_cast<float>(kept_width) / static_cast<float>(new_width); }
  float y_scale() const { return static_cast<float>(kept_height) / static_cast<float>(new_height); }
};

/// Resizes the kept area of the image into the top left of a new one of this size. The rest is `fill`.
Image Place(const Image& image, const FittedArea& area, int64_t width, int64_t height, uint8_t fill,
            ResizeFilter filter);

Image FitTo(const Image& image, int64_t width, int64_t height, const Fit& fit);

}  // namespace kiln

#include "kiln/pipeline/image.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln {
namespace {

using enum PixelFormat;

int64_t BytesPerPixel(PixelFormat format) {
  return format == kGrey ? 1 : format == kRgb565 || format == kRgb565BigEndian ? 2 : 3;
}

// For the formats that have a byte for each sample.
int64_t SampleOffset(const Frame& frame, int64_t pixel, int64_t channel) {
  if (frame.format == kRgb888Planar) return channel * frame.width * frame.height + pixel;
  return pixel * BytesPerPixel(frame.format) + (frame.format == kBgr888 ? 2 - channel : channel);
}

struct FilterWindow {
  int64_t first;
  std::vector<double> weights;
};

FilterWindow WindowOf(int64_t index, int64_t from, int64_t to, ResizeFilter filter) {
  if (filter == ResizeFilter::kNearest) return {(2 * index + 1) * from / (2 * to), {1}};
  const double ratio = static_cast<double>(from) / static_cast<double>(to);
  const double radius = filter == ResizeFilter::kAntialiased ? std::max(ratio, 1.0) : 1;
  const double centre = (static_cast<double>(index) + 0.5) * ratio;
  FilterWindow window{std::max<int64_t>(std::llround(centre - radius), 0)};
  for (int64_t i = window.first; i < std::min<int64_t>(std::llround(centre + radius), from); ++i) {
    window.weights.push_back(std::max(1 - std::abs(static_cast<double>(i) + 0.5 - centre) / radius, 0.0));
  }
  return window;
}

// Resamples the middle axis of [outer, from, inner].
std::vector<uint8_t> ResampleAxis(const std::vector<uint8_t>& in, int64_t outer, int64_t from, int64_t to,
                                  int64_t inner, ResizeFilter filter) {
  if (from == to) return in;
  const Taps taps = Taps::For(from, to, filter);
  std::vector<uint8_t> out(outer * to * inner);
  uint8_t* next = out.data();
  for (int64_t o = 0; o < outer; ++o) {
    for (int64_t index = 0; index < to; ++index) {
      const int32_t* entry = &taps.table[index * (1 + taps.count)];
      const uint8_t* source = &in[(o * from + entry[0]) * inner];
      for (int64_t i = 0; i < inner; ++i) {
        int64_t sum = 1 << (Taps::kWeightBits - 1);
        for (int64_t k = 0; k < taps.count; ++k) sum += int64_t{entry[1 + k]} * source[k * inner + i];
        *next++ = std::min<int64_t>(sum >> Taps::kWeightBits, 255);
      }
    }
  }
  return out;
}

struct Size {
  int64_t width, height;
};

// The largest size with the proportions of `shape` that lies within `bounds`, rounded down.
Size Inscribed(Size shape, Size bounds) {
  if (shape.width * bounds.height >= shape.height * bounds.width) {
    return {bounds.width, std::max<int64_t>(shape.height * bounds.width / shape.width, 1)};
  }
  return {std::max<int64_t>(shape.width * bounds.height / shape.height, 1), bounds.height};
}

// A picture of `size` whose top left corner is at (left, top) of the image. What lies outside is `fill`.
Image PartOf(const Image& image, int64_t left, int64_t top, Size size, uint8_t fill) {
  Image part{size.width, size.height, image.channels,
             std::vector<uint8_t>(size.width * size.height * image.channels, fill)};
  for (int64_t y = 0; y < std::min(size.height, image.height - top); ++y) {
    std::copy_n(image.at(left, top + y), std::min(size.width, image.width - left) * image.channels, part.at(0, y));
  }
  return part;
}

}  // namespace

Image WithChannels(Image image, int64_t channels) {
  if (image.channels == channels) return image;
  Image other{image.width, image.height, channels, std::vector<uint8_t>(image.width * image.height * channels)};
  for (size_t i = 0; i < other.pixels.size(); ++i) {
    const uint8_t* in = &image.pixels[channels == 1 ? 3 * i : i / 3];
    other.pixels[i] = channels == 1 ? (299 * in[0] + 587 * in[1] + 114 * in[2] + 500) / 1000 : in[0];
  }
  return other;
}

std::string_view Name(PixelFormat format) {
  constexpr std::string_view kNames[] = {"rgb888", "rgb888-planar", "bgr888", "rgb565", "rgb565-be", "grey"};
  return kNames[static_cast<size_t>(format)];
}

std::string_view Name(ResizeFilter filter) {
  constexpr std::string_view kNames[] = {"nearest", "bilinear", "antialiased"};
  return kNames[static_cast<size_t>(filter)];
}

std::optional<Frame> Frame::Of(const Shape& shape, PixelFormat format) {
  if (shape.size() != 4 || ElementCount(shape) == 0) return std::nullopt;
  const size_t y = format == kRgb888Planar ? 2 : 1;
  const Frame frame{format, shape[y + 1], shape[y]};
  return frame.shape() == shape ? std::optional(frame) : std::nullopt;
}

std::optional<Frame> Frame::Of(const TensorInfo& tensor) {
  if (tensor.layout == Layout::kNone) return std::nullopt;
  const Shape& shape = tensor.type.shape;
  if (tensor.layout == Layout::kNchw) {
    return shape[1] == 1 ? Of(Permute(shape, NchwToNhwc()), kGrey) : Of(shape, kRgb888Planar);
  }
  for (const PixelFormat format : {kRgb888, kBgr888, kRgb565, kRgb565BigEndian, kGrey}) {
    if (const std::optional<Frame> frame = Of(shape, format); frame && frame->coding() == tensor.pixel_coding)
      return frame;
  }
  return std::nullopt;
}

Shape Frame::shape() const {
  return format == kRgb888Planar ? Shape{1, 3, height, width} : Shape{1, height, width, BytesPerPixel(format)};
}

std::string_view Frame::coding() const {
  return format == kBgr888 || format == kRgb565 || format == kRgb565BigEndian ? Name(format) : "";
}

std::vector<uint8_t> Frame::Pack(Image image) const {
  image = WithChannels(std::move(image), format == kGrey ? 1 : 3);
  std::vector<uint8_t> bytes(width * height * BytesPerPixel(format));
  for (int64_t i = 0; i < width * height; ++i) {
    const uint8_t* pixel = &image.pixels[i * image.channels];
    if (BytesPerPixel(format) == 2) {
      const int word = pixel[0] >> 3 << 11 | pixel[1] >> 2 << 5 | pixel[2] >> 3;
      bytes[2 * i + (format == kRgb565 ? 0 : 1)] = word & 255;
      bytes[2 * i + (format == kRgb565 ? 1 : 0)] = word >> 8;
    } else {
      for (int64_t c = 0; c < image.channels; ++c) bytes[SampleOffset(*this, i, c)] = pixel[c];
    }
  }
  return bytes;
}

Image Frame::Unpack(ByteView bytes) const {
  Image image{width, height, format == kGrey ? 1 : 3};
  image.pixels.resize(width * height * image.channels);
  for (int64_t i = 0; i < width * height; ++i) {
    uint8_t* pixel = &image.pixels[i * image.channels];
    if (BytesPerPixel(format) == 2) {
      const int word = format == kRgb565 ? bytes[2 * i] | bytes[2 * i + 1] << 8 : bytes[2 * i] << 8 | bytes[2 * i + 1];
      const auto widen = [](int value, int bits) { return value << (8 - bits) | value >> (2 * bits - 8); };
      pixel[0] = widen(word >> 11, 5);
      pixel[1] = widen(word >> 5 & 63, 6);
      pixel[2] = widen(word & 31, 5);
    } else {
      for (int64_t c = 0; c < image.channels; ++c) pixel[c] = bytes[SampleOffset(*this, i, c)];
    }
  }
  return image;
}

Taps Taps::For(int64_t from, int64_t to, ResizeFilter filter) {
  std::vector<FilterWindow> windows;
  Taps taps;
  for (int64_t index = 0; index < to; ++index) {
    windows.push_back(WindowOf(index, from, to, from == to ? ResizeFilter::kNearest : filter));
    taps.count = std::max<int64_t>(taps.count, std::ssize(windows.back().weights));
  }
  // A shorter window is filled up with zeros, on whichever side has room.
  for (const auto& [first, weights] : windows) {
    const int64_t start = std::min(first, from - taps.count);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    taps.table.push_back(Narrow(start));
    for (int64_t k = start - first; k < start - first + taps.count; ++k) {
      const double weight = k >= 0 && k < std::ssize(weights) ? weights[k] / total : 0;
      taps.table.push_back(Narrow(std::lround(std::ldexp(weight, kWeightBits))));
    }
  }
  return taps;
}

FittedArea FittedArea::For(int64_t from_width, int64_t from_height, int64_t width, int64_t height, const Fit& fit) {
  if (fit.kind == Fit::Kind::kStretch) return {0, 0, from_width, from_height, width, height};
  if (fit.kind == Fit::Kind::kLetterbox) {
    const Size inner = Inscribed({from_width, from_height}, {width, height});
    return {0, 0, from_width, from_height, inner.width, inner.height};
  }
  const Size largest = Inscribed({width, height}, {from_width, from_height});
  const auto part_of = [&](int64_t side) {
    return std::clamp<int64_t>(std::llrint(fit.amount * static_cast<double>(side)), 1, side);
  };
  const Size kept{part_of(largest.width), part_of(largest.height)};
  return {(from_width - kept.width) / 2, (from_height - kept.height) / 2, kept.width, kept.height, width, height};
}

Image Place(const Image& image, const FittedArea& area, int64_t width, int64_t height, uint8_t fill,
            ResizeFilter filter) {
  const auto [left, top, kept_width, kept_height, new_width, new_height] = area;
  std::vector<uint8_t> pixels = PartOf(image, left, top, {kept_width, kept_height}, 0).pixels;
  pixels = ResampleAxis(pixels, kept_height, kept_width, new_width, image.channels, filter);
  pixels = ResampleAxis(pixels, 1, kept_height, new_height, new_width * image.channels, filter);
  return PartOf({new_width, new_height, image.channels, std::move(pixels)}, 0, 0, {width, height}, fill);
}

Image FitTo(const Image& image, int64_t width, int64_t height, const Fit& fit) {
  return Place(image, FittedArea::For(image.width, image.height, width, height, fit), width, height,
               static_cast<uint8_t>(fit.amount), ResizeFilter::kAntialiased);
}

}  // namespace kiln

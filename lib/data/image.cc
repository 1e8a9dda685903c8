#include "data/image.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln {
namespace {

constexpr int kWeightBits = 22;

// The source samples that make one output sample.
struct Taps {
  int64_t first;
  std::vector<int32_t> weights;
};

Taps TriangleTaps(int64_t index, int64_t from, int64_t to) {
  const double ratio = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(ratio, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * ratio;
  Taps taps{std::max<int64_t>(std::llround(centre - radius), 0)};
  std::vector<double> weights;
  for (int64_t i = taps.first; i < std::min<int64_t>(std::llround(centre + radius), from); ++i) {
    weights.push_back(std::max(1 - std::abs(static_cast<double>(i) + 0.5 - centre) / radius, 0.0));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights)
    taps.weights.push_back(Narrow(std::lround(std::ldexp(weight / total, kWeightBits))));
  return taps;
}

uint8_t ToLevel(int64_t sum) { return std::min<int64_t>((sum + (1 << (kWeightBits - 1))) >> kWeightBits, 255); }

// Resamples the middle axis of [outer, from, inner].
std::vector<uint8_t> ResampleAxis(const std::vector<uint8_t>& in, int64_t outer, int64_t from, int64_t to,
                                  int64_t inner) {
  if (from == to) return in;
  std::vector<Taps> table;
  for (int64_t index = 0; index < to; ++index) table.push_back(TriangleTaps(index, from, to));
  std::vector<uint8_t> out(outer * to * inner);
  uint8_t* next = out.data();
  for (int64_t o = 0; o < outer; ++o) {
    for (const Taps& taps : table) {
      const uint8_t* source = &in[(o * from + taps.first) * inner];
      for (int64_t i = 0; i < inner; ++i) {
        int64_t sum = 0;
        for (int64_t k = 0; k < std::ssize(taps.weights); ++k) sum += int64_t{taps.weights[k]} * source[k * inner + i];
        *next++ = ToLevel(sum);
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
Image Window(const Image& image, int64_t left, int64_t top, Size size, uint8_t fill) {
  Image part{size.width, size.height, image.channels,
             std::vector<uint8_t>(size.width * size.height * image.channels, fill)};
  for (int64_t y = 0; y < std::min(size.height, image.height - top); ++y) {
    std::copy_n(image.at(left, top + y), std::min(size.width, image.width - left) * image.channels, part.at(0, y));
  }
  return part;
}

}  // namespace

Image ToGrey(const Image& image) {
  Image grey{image.width, image.height, 1, std::vector<uint8_t>(image.width * image.height)};
  for (size_t i = 0; i < grey.pixels.size(); ++i) {
    const uint8_t* rgb = &image.pixels[3 * i];
    grey.pixels[i] = static_cast<uint8_t>((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
  }
  return grey;
}

Image Resize(const Image& image, int64_t width, int64_t height) {
  const std::vector<uint8_t> rows = ResampleAxis(image.pixels, image.height, image.width, width, image.channels);
  return {width, height, image.channels, ResampleAxis(rows, 1, image.height, height, width * image.channels)};
}

Image FitTo(const Image& image, int64_t width, int64_t height, const Fit& fit) {
  if (fit.kind == Fit::Kind::kStretch) return Resize(image, width, height);
  if (fit.kind == Fit::Kind::kLetterbox) {
    const Size inner = Inscribed({image.width, image.height}, {width, height});
    return Window(Resize(image, inner.width, inner.height), 0, 0, {width, height}, static_cast<uint8_t>(fit.amount));
  }
  const Size largest = Inscribed({width, height}, {image.width, image.height});
  const auto part_of = [&](int64_t side) {
    return std::clamp<int64_t>(std::llrint(fit.amount * static_cast<double>(side)), 1, side);
  };
  const Size kept{part_of(largest.width), part_of(largest.height)};
  return Resize(Window(image, (image.width - kept.width) / 2, (image.height - kept.height) / 2, kept, 0), width,
                height);
}

}  // namespace kiln

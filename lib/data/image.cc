#include "data/image.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln {
namespace {

// The source samples that make one output sample.
struct Taps {
  int64_t first;
  std::vector<double> weights;
};

Taps TriangleTaps(int64_t index, int64_t from, int64_t to) {
  const double ratio = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(ratio, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * ratio;
  Taps taps{std::max<int64_t>(std::llround(centre - radius), 0)};
  for (int64_t i = taps.first; i < std::min<int64_t>(std::llround(centre + radius), from); ++i) {
    taps.weights.push_back(std::max(1 - std::abs(static_cast<double>(i) + 0.5 - centre) / radius, 0.0));
  }
  const double total = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0);
  for (double& weight : taps.weights) weight /= total;
  return taps;
}

// Resamples the middle axis of [outer, from, inner].
std::vector<uint8_t> ResampleAxis(const std::vector<uint8_t>& in, int64_t outer, int64_t from, int64_t to,
                                  int64_t inner) {
  if (from == to) return in;
  std::vector<uint8_t> out(outer * to * inner);
  for (int64_t index = 0; index < to; ++index) {
    const Taps taps = TriangleTaps(index, from, to);
    for (int64_t o = 0; o < outer; ++o) {
      for (int64_t i = 0; i < inner; ++i) {
        const uint8_t* source = &in[(o * from + taps.first) * inner + i];
        double sum = 0.5;
        for (int64_t k = 0; k < std::ssize(taps.weights); ++k) sum += taps.weights[k] * source[k * inner];
        out[(o * to + index) * inner + i] = static_cast<uint8_t>(sum);
      }
    }
  }
  return out;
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

}  // namespace kiln

#include "kiln/base/similarity.h"

#include <algorithm>
#include <cmath>

namespace kiln {

Similarity Similarity::Of(std::span<const float> actual, std::span<const float> expected) {
  // Independent sums, which the compiler may keep in one vector.
  constexpr size_t kLanes = 4;
  double signal[kLanes] = {}, energy[kLanes] = {}, noise[kLanes] = {};
  const auto add = [&](size_t lane, double a, double e) {
    signal[lane] += e * e;
    energy[lane] += a * a;
    noise[lane] += (a - e) * (a - e);
  };
  size_t i = 0;
  for (; i + kLanes <= actual.size(); i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) add(lane, actual[i + lane], expected[i + lane]);
  }
  for (; i < actual.size(); ++i) add(0, actual[i], expected[i]);

  Similarity total;
  for (size_t lane = 0; lane < kLanes; ++lane) total += {signal[lane], energy[lane], noise[lane]};
  return total;
}

Similarity& Similarity::operator+=(const Similarity& other) {
  signal += other.signal;
  energy += other.energy;
  noise += other.noise;
  return *this;
}

double Similarity::cosine() const {
  if (noise == 0) return 1;
  const double cosine = (signal + energy - noise) / (2 * std::sqrt(signal) * std::sqrt(energy));
  return std::isfinite(cosine) ? std::clamp(cosine, -1.0, 1.0) : 0;
}

double Similarity::snr_db() const {
  constexpr double kLimit = 200;
  if (noise == 0) return kLimit;
  const double decibels = 10 * std::log10(signal / noise);
  return std::isnan(decibels) ? -kLimit : std::clamp(decibels, -kLimit, kLimit);
}

double Overlap(const std::array<float, 4>& a, const std::array<float, 4>& b) {
  const auto area = [](double left, double top, double right, double bottom) {
    return std::max(right - left, 0.0) * std::max(bottom - top, 0.0);
  };
  const double common = area(std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3]));
  return common / (area(a[0], a[1], a[2], a[3]) + area(b[0], b[1], b[2], b[3]) - common);
}

}  // namespace kiln

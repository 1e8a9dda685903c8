#include "quantize/histogram.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace kiln {
namespace {

constexpr int kLevels = 256;
// The share of values that the percentile method clips at each end.
constexpr double kPercentileTail = 1e-5;

}  // namespace

Histogram::Histogram(Range bounds)
    : bounds_(bounds), bin_width_(std::max((double{bounds.max} - bounds.min) / kBins, 1e-30)), counts_(kBins + 1) {}

int Histogram::BinOf(float value) const {
  return std::clamp(static_cast<int>((double{value} - bounds_.min) / bin_width_), 0, kBins - 1);
}

void Histogram::Add(std::span<const float> values) {
  // Bins are found in one loop and counted in another, so that the first vectorises.
  constexpr size_t kChunk = 256;
  std::array<int32_t, kChunk> bins{};
  const auto factor = static_cast<float>(1 / bin_width_);
  const float offset = bounds_.min * factor;
  for (; !values.empty(); values = values.subspan(std::min(kChunk, values.size()))) {
    const size_t count = std::min(kChunk, values.size());
    for (size_t i = 0; i < count; ++i) {
      const int32_t bin = std::clamp(static_cast<int32_t>(values[i] * factor - offset), 0, kBins - 1);
      bins[i] = values[i] == 0 ? kBins : bin;
    }
    for (size_t i = 0; i < count; ++i) ++counts_[bins[i]];
  }
}

void Histogram::Add(const Histogram& other) {
  std::ranges::transform(counts_, other.counts_, counts_.begin(), std::plus());
}

// In squared bins. Rounding adds step² / 12 to a value that is kept.
double Histogram::SquaredError(Part kept) const {
  const double step = (kept.last - kept.first + 1.0) / (kLevels - 1);
  double error = 0;
  for (int bin = 0; bin < kBins; ++bin) {
    const double clipped = std::max({kept.first - bin - 0.5, bin - kept.last - 0.5, 0.0});
    error += static_cast<double>(counts_[bin]) * (step * step / 12 + clipped * clipped);
  }
  return error;
}

// KL(P || Q), as in TensorRT's entropy calibration. P is the histogram with the clipped values piled into its end bins.
// Q is the kept values quantised, with each level's count spread evenly over its occupied bins.
double Histogram::Divergence(Part kept) const {
  const int width = kept.last - kept.first + 1;
  std::vector<double> clipped(&counts_[kept.first], &counts_[kept.last + 1]);
  const double kept_total = std::accumulate(clipped.begin(), clipped.end(), 0.0);
  clipped.front() += std::accumulate(&counts_[0], &counts_[kept.first], 0.0);
  clipped.back() += std::accumulate(&counts_[kept.last + 1], &counts_[kBins], 0.0);
  const double total = std::accumulate(clipped.begin(), clipped.end(), 0.0);

  double divergence = 0;
  for (int level = 0; level < kLevels; ++level) {
    const int begin = level * width / kLevels;
    const int end = (level + 1) * width / kLevels;
    const std::span<const double> bins = std::span(clipped).subspan(begin, end - begin);
    const auto occupied = static_cast<double>(std::ranges::count_if(bins, [](double count) { return count > 0; }));
    const double level_count = std::accumulate(&counts_[kept.first + begin], &counts_[kept.first + end], 0.0);
    for (const double count : bins) {
      if (count == 0) continue;
      const double rounded = std::max(level_count, 1e-4) / occupied / std::max(kept_total, 1.0);
      divergence += count / total * std::log(count / total / rounded);
    }
  }
  return divergence;
}

Histogram::Part Histogram::ByPercentile() const {
  const double tail = kPercentileTail * std::accumulate(&counts_[0], &counts_[kBins], 0.0);
  const int zero = BinOf(0);
  Part kept;
  for (int64_t left = counts_[kept.first]; kept.first < zero && static_cast<double>(left) <= tail;)
    left += counts_[++kept.first];
  for (int64_t left = counts_[kept.last]; kept.last > zero && static_cast<double>(left) <= tail;)
    left += counts_[--kept.last];
  return kept;
}

Histogram::Part Histogram::Minimize(double (Histogram::*cost)(Part) const) const {
  constexpr int kStride = kBins / 128;
  const int zero = BinOf(0);
  Part best;
  double least = (this->*cost)(best);
  const auto consider = [&](Part part) {
    if (part.last - part.first + 1 < kLevels) return;
    if (const double value = (this->*cost)(part); value < least) std::tie(best, least) = std::pair(part, value);
  };
  for (int last = kBins - 1 - kStride; last >= zero; last -= kStride) consider({best.first, last});
  for (int first = kStride; first <= zero; first += kStride) consider({first, best.last});
  return best;
}

Range Histogram::Choose(RangeMethod method) const {
  Part kept;
  if (method == RangeMethod::kPercentile) kept = ByPercentile();
  if (method == RangeMethod::kKl) kept = Minimize(&Histogram::Divergence);
  if (method == RangeMethod::kMse) kept = Minimize(&Histogram::SquaredError);
  if (SquaredError(kept) >= SquaredError({})) return bounds_;
  return {static_cast<float>(bounds_.min + kept.first * bin_width_),
          static_cast<float>(bounds_.max - (kBins - 1 - kept.last) * bin_width_)};
}

}  // namespace kiln

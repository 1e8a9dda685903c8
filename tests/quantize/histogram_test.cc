#include "quantize/histogram.h"

#include <cmath>

#include "kiln/base/similarity.h"
#include "quantize/encoding.h"
#include "quantize/observe.h"
#include "support.h"

namespace kiln::test {
namespace {

using enum RangeMethod;

Range Chosen(const std::vector<float>& values, RangeMethod method) {
  Range bounds = kZeroRange;
  REQUIRE(Widen(bounds, values));
  Histogram histogram(bounds);
  histogram.Add(values);
  return histogram.Choose(method);
}

double Noise(const std::vector<float>& values, Range range) {
  const Shape shape = {std::ssize(values)};
  const Tensor rounded = Quantize(Floats(shape, values), {DType::kUInt8, shape, EncodeRange(range, DType::kUInt8)});
  return Similarity::Of(ToVector(rounded), values).noise;
}

}  // namespace

TEST_CASE("every method clips a rare tail, and least squared error does so best") {
  // The quantiles of an exponential distribution, and one outlier.
  std::vector<float> values = {30};
  for (int i = 1; i <= 400000; ++i) values.push_back(-std::log(static_cast<float>(i) / 400000));
  const float sign = GENERATE(1.0F, -1.0F);
  for (float& value : values) value *= sign;

  CHECK(Chosen(values, kMinMax) == (sign > 0 ? Range{0, 30} : Range{-30, 0}));
  const Range percentile = Chosen(values, kPercentile);
  CHECK(percentile.max - percentile.min == Approx(std::log(1e5)).margin(0.1));
  const double least = Noise(values, Chosen(values, kMse));
  for (const RangeMethod method : {kPercentile, kKl}) {
    CHECK(Noise(values, Chosen(values, method)) <= Noise(values, Chosen(values, kMinMax)));
    CHECK(least <= Noise(values, Chosen(values, method)));
  }
  for (const float end : {8.0F, 10.0F, 12.0F, 14.0F, 16.0F, 20.0F, 24.0F, 30.0F})
    CHECK(least < 1.01 * Noise(values, sign > 0 ? Range{0, end} : Range{-end, 0}));
}

TEST_CASE("a clipping choice with more error than min/max is rejected") {
  // Mostly one flat colour, which leads the divergence to cut off the rest.
  std::vector<float> values(100000, 0.2F);
  for (int i = 0; i < 1000; ++i) values.push_back(static_cast<float>(i) / 100);
  const RangeMethod method = GENERATE(kPercentile, kKl, kMse);
  CHECK(Chosen(values, method).max > 9.5);
  CHECK(Chosen({0, 0}, method) == kZeroRange);
}

TEST_CASE("a range holds the extremes of either sign, and tells of what is not a number") {
  Range range = {2, 3};
  CHECK(Widen(range, std::vector{2.5F, 7.0F, 1e-40F}));
  CHECK(range == Range{1e-40F, 7});
  CHECK(Widen(range, std::vector{-1.0F, -4.0F}));
  CHECK(range == Range{-4, 7});
  for (const float bad : {NAN, -NAN, INFINITY, -INFINITY}) CHECK_FALSE(Widen(range, std::vector{1.0F, bad}));
}

}  // namespace kiln::test

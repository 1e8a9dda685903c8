#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/decompose.h"

namespace kiln {
namespace {

// The triangle filter of linear interpolation, or Keys's cubic.
double FilterWeight(const ResizeAxis& resize, double distance) {
  const double d = std::abs(distance) / resize.stretch;
  const double a = resize.cubic_a;
  if (resize.filter == ResizeAxis::Filter::kLinear) return std::max(1 - d, 0.0);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? ((a * d - 5 * a) * d + 8 * a) * d - 4 * a : 0;
}

}  // namespace

Built Resize(ModelBuilder& builder, const Built& value, const ResizeAxis& resize) {
  KILN_RETURN_IF_ERROR(value.status());
  KILN_RETURN_IF_ERROR(ExpectAxis((*value)->type(), resize.axis));
  const int64_t size = (*value)->shape()[resize.axis];
  const double radius = std::ceil(resize.stretch * (resize.filter == ResizeAxis::Filter::kCubic ? 2 : 1));
  if (size == 0 || !std::ranges::all_of(resize.positions, [](double at) { return std::abs(at) < 1e15; }) ||
      !(resize.stretch >= 1)) {
    return Invalid("an axis to resize is empty, or a position is not a number");
  }
  const auto taps = static_cast<int64_t>(std::fmin(2 * radius, kMaxTensorBytes));
  KILN_RETURN_IF_ERROR(builder.ReserveTable({taps, std::ssize(resize.positions)}));
  const auto inside = [&](int64_t index) { return std::clamp<int64_t>(index, 0, size - 1); };

  const bool whole = std::ranges::all_of(resize.positions, [](double at) { return at == std::floor(at); });
  if (resize.filter == ResizeAxis::Filter::kNearest || (whole && resize.stretch == 1)) {
    Take take{resize.axis};
    for (const double position : resize.positions) take.indices.push_back(inside(std::llround(position)));
    return builder.Add(std::move(take), {value});
  }

  Resample resample{resize.axis, taps};
  for (const double position : resize.positions) {
    const int64_t first = std::llround(std::floor(position) - radius) + 1;
    std::vector<double> weights;
    for (int64_t index = first; index < first + resample.taps; ++index) {
      const bool dropped = resize.exclude_outside && index != inside(index);
      weights.push_back(dropped ? 0 : FilterWeight(resize, static_cast<double>(index) - position));
      resample.indices.push_back(inside(index));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights) resample.weights.push_back(total == 0 ? 0 : static_cast<float>(weight / total));
  }
  return builder.Add(std::move(resample), {value});
}

}  // namespace kiln

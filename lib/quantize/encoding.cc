#include "quantize/encoding.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln {
namespace {

// A span too small for a normal float scale holds nothing but zeros, for which any scale will do.
float ScaleFor(double span, double steps) {
  const auto scale = static_cast<float>(span / steps);
  return scale >= std::numeric_limits<float>::min() ? scale : 1;
}

}  // namespace

Quantization EncodeRange(Range range, DType dtype) {
  const double min = std::min(range.min, 0.0F);
  const double max = std::max(range.max, 0.0F);
  const float scale = ScaleFor(max - min, 255);
  const int32_t lowest = dtype == DType::kInt8 ? -128 : 0;
  return Quantization::PerTensor(scale, lowest + static_cast<int32_t>(std::lround(-min / scale)));
}

StatusOr<Tensor> QuantizeWeights(const Tensor& weights) {
  const AxisSplit split = SplitAtAxis(weights.shape(), 0);
  Quantization quantization{.zero_points = std::vector<int32_t>(split.size, 0)};
  for (int64_t filter = 0; filter < split.size; ++filter) {
    float largest = 0;
    for (const float weight : weights.values<float>().subspan(filter * split.inner, split.inner)) {
      if (!std::isfinite(weight)) return Invalid("a weight is infinite or NaN");
      largest = std::max(largest, std::abs(weight));
    }
    quantization.scales.push_back(ScaleFor(largest, 127));
  }
  return Quantize(weights, {DType::kInt8, weights.shape(), quantization});
}

}  // namespace kiln

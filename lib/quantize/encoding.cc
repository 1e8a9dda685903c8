#include "quantize/encoding.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln {
namespace {

int32_t Lowest(DType dtype) { return dtype == DType::kInt8 ? -128 : 0; }

}  // namespace

// A span this small holds nothing but zeros. The bound keeps products and quotients of two scales finite.
float ScaleFor(double span, double steps, float for_zeros) {
  constexpr double kSmallest = 1e-18;
  return span / steps >= kSmallest ? static_cast<float>(span / steps) : for_zeros;
}

Quantization EncodeRange(Range range, DType dtype) {
  const double min = std::min(range.min, 0.0F);
  const double max = std::max(range.max, 0.0F);
  // An all-zero tensor gets a fine scale. An add weighs its operands by their scales, so a coarse one would swamp the
  // other operand.
  const float scale = ScaleFor(max - min, 255, 0x1p-16F);
  return Quantization::PerTensor(scale, Lowest(dtype) + static_cast<int32_t>(std::lround(-min / scale)));
}

Range RangeOf(const Quantization& encoding, DType dtype) {
  const auto below = static_cast<float>(encoding.zero_point() - Lowest(dtype));
  return {-below * encoding.scale(), (255 - below) * encoding.scale()};
}

std::optional<Quantization> AsByteEncoding(const TensorType& type, DType dtype) {
  if (!type.quantization || type.quantization->per_axis() || SizeOf(type.dtype) != 1) return std::nullopt;
  return Quantization::PerTensor(type.quantization->scale(),
                                 type.quantization->zero_point() - Lowest(type.dtype) + Lowest(dtype));
}

}  // namespace kiln

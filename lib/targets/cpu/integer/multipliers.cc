#include "targets/cpu/integer/multipliers.h"

#include <cmath>

namespace kiln::cpu {

kernels::Multiplier ToMultiplier(double factor) {
  int shift = 0;
  int64_t value = std::llround(std::ldexp(std::frexp(std::clamp(factor, -0x1p30, 0x1p30), &shift), 31));
  if (std::abs(value) > INT32_MAX) value /= 2, ++shift;
  return shift < -31 ? kernels::Multiplier{} : kernels::Multiplier{Narrow(value), shift};
}

int32_t StoredValue(float real, const TensorType& type) {
  const auto [lowest, highest] = VisitDType(type.dtype, []<class T>(T) {
    return std::pair<double, double>(std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max());
  });
  const double steps = std::isnan(real) ? 0 : std::round(real / ToByteEncoding(type).scale);
  constexpr double kWidest = kernels::StoredRange::kWidest;
  return static_cast<int32_t>(std::clamp(steps + ZeroOf(type), std::max(lowest, -kWidest), std::min(highest, kWidest)));
}

kernels::StoredRange RangeOf(const TensorType& type, Range clamp) {
  return {ZeroOf(type), StoredValue(clamp.min, type), StoredValue(clamp.max, type)};
}

}  // namespace kiln::cpu

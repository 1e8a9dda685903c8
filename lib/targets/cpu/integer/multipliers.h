// Requantisation multipliers, shifts and clamps, computed as TFLite Micro does.
#pragma once

#include "kernels/common/fixed_point.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// A factor too small to affect any accumulator becomes 0.
kernels::Multiplier ToMultiplier(double factor);

/// These two are for a per-tensor encoding. The scale is a double because TFLite computes multipliers in double, and
/// their last bit can change a result.
inline double ScaleOf(const TensorType& type) { return ToByteEncoding(type).scale; }
inline int32_t ZeroOf(const TensorType& type) { return ToByteEncoding(type).zero_point; }

inline kernels::Multiplier Rescaling(const TensorType& from, const TensorType& to) {
  return ToMultiplier(ScaleOf(from) / ScaleOf(to));
}

/// The zero point of a per-tensor encoding, and `clamp` in its stored values.
kernels::StoredRange RangeOf(const TensorType& type, Range clamp = {});

/// round(real / scale) + zero point, with halves away from zero, saturated. NaN becomes the zero point.
int32_t StoredValue(float real, const TensorType& type);

}  // namespace kiln::cpu

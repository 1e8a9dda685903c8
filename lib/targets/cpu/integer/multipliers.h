// The numbers that fixed-point kernels take, worked out as TFLite Micro does.
#pragma once

#include "kernels/common/fixed_point.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// A factor too small to move any sum becomes 0.
kernels::Multiplier ToMultiplier(double factor);

/// These two are for a type with one scale. Multipliers are worked out in double, and the last bit can show in a
/// result.
inline double ScaleOf(const TensorType& type) { return ToByteEncoding(type).scale; }
inline int32_t ZeroOf(const TensorType& type) { return ToByteEncoding(type).zero_point; }

inline kernels::Multiplier Rescaling(const TensorType& from, const TensorType& to) {
  return ToMultiplier(ScaleOf(from) / ScaleOf(to));
}

/// What a type with one scale can store of `clamp`.
kernels::StoredRange RangeOf(const TensorType& type, Range clamp = {});

/// round(real / scale) + zero point, with halves away from zero, saturated. NaN becomes the zero point.
int32_t StoredValue(float real, const TensorType& type);

}  // namespace kiln::cpu

// The numbers that fixed-point kernels take, worked out as TFLite does. Whether it multiplies two scales in float or in
// double differs from operator to operator, and shows in the bytes, so callers are particular about that.
#pragma once

#include "kernels/common/fixed_point.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// A factor too small to move any sum becomes 0.
kernels::Multiplier ToMultiplier(double factor);

/// These two are for a type with one scale.
inline float ScaleOf(const TensorType& type) { return ToByteEncoding(type).scale; }
inline int32_t ZeroOf(const TensorType& type) { return ToByteEncoding(type).zero_point; }

/// The ratio of two types' scales, in double.
inline kernels::Multiplier Rescaling(const TensorType& from, const TensorType& to) {
  return ToMultiplier(double{ScaleOf(from)} / ScaleOf(to));
}

/// What a type with one scale can store of `clamp`.
kernels::StoredRange RangeOf(const TensorType& type, Range clamp = {});

/// round(real / scale) + zero point, with halves away from zero, saturated. NaN becomes the zero point.
int32_t StoredValue(float real, const TensorType& type);

}  // namespace kiln::cpu

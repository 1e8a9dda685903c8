// Narrow weights: half precision, or weight-only quantisation in blocks. To passes and the evaluator they are plain
// float32 constants. A target may ask a constant for its narrow form, and store that.
#pragma once

#include "kiln/base/tensor.h"

namespace kiln {

struct NarrowTensor {
  enum class Format : uint8_t { kFloat16, kBFloat16, kUInt8, kUInt4 };
  /// Below this, the bytes saved are not worth the time that widening takes.
  static constexpr int64_t kLeastElements = 8192;

  Format format;
  /// One for each value: an int16 with the bits of a half, or a uint8.
  Tensor codes;
  /// For integers, value = (code - zero) * scale. Each block of this shape has a float32 scale and a uint8 zero.
  Shape block;
  Tensor scales, zeros;

  bool is_integer() const { return format == Format::kUInt8 || format == Format::kUInt4; }
};

/// "float16", "uint4" and so on.
std::string_view Name(NarrowTensor::Format format);

/// The float32 values. Unless they are few, they are deferred and keep their narrow form (Tensor::narrow).
StatusOr<Tensor> Widen(const NarrowTensor& narrow);

/// A quantised int8 or uint8 tensor in narrow form, with the same real values.
NarrowTensor AsNarrow(const Tensor& quantized);

/// Signed values of `bits` bits as unsigned codes, by adding 2^(bits - 1). A uint8 tensor comes back as it is.
Tensor AsUnsignedCodes(const Tensor& integers, int bits);

/// Unpacks values of 2, 4 or 8 bits, lowest bits first, into `type`, which is int8 or uint8. Each run of `run` values
/// starts at a multiple of `run_bytes`.
StatusOr<Tensor> UnpackBits(const Tensor& packed, int bits, const TensorType& type, int64_t run, int64_t run_bytes);

NarrowTensor Transposed(const NarrowTensor& narrow, const Permutation& permutation);

}  // namespace kiln

#include "kiln/base/type.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kiln {
namespace {

Status ValidateQuantization(const TensorType& type, const Quantization& quantization) {
  if (!IsInteger(type.dtype)) return Invalid("a %s tensor cannot have a scale", Name(type.dtype));
  if (quantization.scales.size() != quantization.zero_points.size()) {
    return Invalid("%d scales do not pair with %d zero points", quantization.scales.size(),
                   quantization.zero_points.size());
  }
  if (quantization.per_axis() && (quantization.axis < 0 || quantization.axis >= type.rank() ||
                                  type.shape[quantization.axis] != std::ssize(quantization.scales))) {
    return Invalid("%d scales do not fit axis %d of shape %s", quantization.scales.size(), quantization.axis,
                   ToString(type.shape));
  }
  for (const float scale : quantization.scales) {
    if (!std::isfinite(scale) || scale <= 0) return Invalid("scale %g is not a positive number", scale);
  }
  for (const int32_t zero_point : quantization.zero_points) {
    const bool fits = VisitDType(type.dtype, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) return std::in_range<T>(zero_point);
      return false;
    });
    if (!fits) return Invalid("zero point %d is not a value of %s", zero_point, Name(type.dtype));
  }
  return OkStatus();
}

}  // namespace

std::string_view Name(DType dtype) {
  constexpr std::string_view kNames[] = {"float32", "uint8",   "int8",   "int16",  "int32", "int64",
                                         "bool",    "float64", "uint16", "uint32", "uint64"};
  return kNames[static_cast<size_t>(dtype)];
}

std::string_view Name(Layout layout) {
  constexpr std::string_view kNames[] = {"", "NCHW", "NHWC"};
  return kNames[static_cast<size_t>(layout)];
}

Status Validate(const TensorType& type) {
  if (type.rank() > kMaxRank) return TooLarge("rank %d is over the limit of %d", type.rank(), kMaxRank);
  // An empty axis counts as 1, so that the product of any subset of the axes is bounded too.
  int64_t bytes = SizeOf(type.dtype);
  for (const int64_t size : type.shape) {
    if (size < 0) return Invalid("shape %s has a negative dimension", ToString(type.shape));
    if (size > kMaxTensorBytes / bytes) {
      return TooLarge("shape %s is over the limit of 2 GiB for one tensor", ToString(type.shape));
    }
    bytes *= std::max<int64_t>(size, 1);
  }
  return type.quantization ? ValidateQuantization(type, *type.quantization) : OkStatus();
}

TensorType AsUnsigned(const TensorType& type) {
  Quantization quantization = type.quantization.value_or(Quantization::PerTensor(1, 0));
  for (int32_t& zero_point : quantization.zero_points) zero_point += type.dtype == DType::kInt8 ? -INT8_MIN : 0;
  return {DType::kUInt8, type.shape, std::move(quantization)};
}

std::string ToString(const TensorType& type) {
  std::string text = Formatted("%s[%s]", Name(type.dtype), ToString(type.shape));
  if (!type.quantization) return text;
  const Quantization& quantization = *type.quantization;
  if (quantization.per_axis()) return text + Formatted(" scales on axis %d", quantization.axis);
  return text + Formatted(" scale %g zero %d", quantization.scale(), quantization.zero_point());
}

}  // namespace kiln

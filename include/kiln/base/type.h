// The static type of a tensor: element type, shape and, if it is quantised, how its integers stand for real numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kiln/base/shape.h"
#include "kiln/base/status.h"

namespace kiln {

/// A bool is one byte, 0 or 1.
enum class DType : uint8_t {
  kFloat32,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kBool,
  kFloat64,
  kUInt16,
  kUInt32,
  kUInt64
};

inline constexpr DType kAllDTypes[] = {DType::kFloat32, DType::kUInt8,  DType::kInt8,  DType::kInt16,
                                       DType::kInt32,   DType::kInt64,  DType::kBool,  DType::kFloat64,
                                       DType::kUInt16,  DType::kUInt32, DType::kUInt64};

/// "float32", "uint8" and so on.
std::string_view Name(DType dtype);

constexpr bool IsFloat(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }

constexpr bool IsInteger(DType dtype) { return !IsFloat(dtype) && dtype != DType::kBool; }

/// Calls `visit` with a zero of the C++ type that holds one element. For a bool that is uint8_t.
template <class Visit>
constexpr decltype(auto) VisitDType(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:
      return visit(uint8_t{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kUInt16:
      return visit(uint16_t{});
    case DType::kUInt32:
      return visit(uint32_t{});
    case DType::kUInt64:
      return visit(uint64_t{});
    case DType::kFloat64:
      return visit(double{});
    case DType::kFloat32:
      break;
  }
  return visit(float{});
}

template <class T>
consteval DType DTypeOf() {
  for (const DType dtype : kAllDTypes) {
    if (VisitDType(dtype, [](auto zero) { return std::is_same_v<decltype(zero), T>; })) return dtype;
  }
  throw "T is not an element type";
}

constexpr bool IsUnsigned(DType dtype) {
  return VisitDType(dtype, [](auto zero) { return std::is_unsigned_v<decltype(zero)>; });
}

constexpr int64_t SizeOf(DType dtype) {
  return VisitDType(dtype, [](auto zero) -> int64_t { return sizeof(zero); });
}

/// real = scale * (stored - zero_point), with one pair for the whole tensor or one for each index along `axis`.
struct Quantization {
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  int64_t axis = 0;

  static Quantization PerTensor(float scale, int32_t zero_point) { return {{scale}, {zero_point}}; }
  bool per_axis() const { return scales.size() != 1; }
  /// These two are for a tensor that is not quantised per axis.
  float scale() const { return scales[0]; }
  int32_t zero_point() const { return zero_points[0]; }

  bool operator==(const Quantization&) const = default;
};

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::optional<Quantization> quantization;

  int64_t rank() const { return std::ssize(shape); }
  int64_t element_count() const { return ElementCount(shape); }
  int64_t byte_size() const { return element_count() * SizeOf(dtype); }

  /// The type of the values that a tensor stands for: float32 if it is quantised, and otherwise its own.
  TensorType Real() const { return quantization ? TensorType{DType::kFloat32, shape} : *this; }
  /// Whether it is quantised with one scale for the whole tensor.
  bool has_one_scale() const { return quantization && !quantization->per_axis(); }
  TensorType WithShape(Shape new_shape) const { return {dtype, std::move(new_shape), quantization}; }

  bool operator==(const TensorType&) const = default;
};

inline constexpr int64_t kMaxTensorBytes = (int64_t{1} << 31) - 1;

/// For a size, stride or offset within one tensor, which that limit keeps below 2^31.
constexpr int32_t Narrow(int64_t value) { return static_cast<int32_t>(value); }

/// Checks rank, size and quantisation. No arithmetic on the dimensions of a type that passes can overflow.
Status Validate(const TensorType& type);

/// For bytes: the uint8 type that holds the same real values. An int8 is stored 128 higher.
TensorType AsUnsigned(const TensorType& type);

/// "float32[1x3x32x32]" or "uint8[1x10] scale 0.5 zero 3".
std::string ToString(const TensorType& type);

/// What the axes of an input or output of rank 4 mean.
enum class Layout : uint8_t { kNone, kNchw, kNhwc };

/// "", "NCHW" or "NHWC".
std::string_view Name(Layout layout);

/// For a layout other than kNone.
constexpr int64_t ChannelAxis(Layout layout) { return layout == Layout::kNhwc ? 3 : 1; }

}  // namespace kiln

#include "kiln/base/tensor.h"

#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <mutex>

#include "kiln/base/narrow_tensor.h"

namespace kiln {
namespace {

template <class T>
T Saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  if (value <= static_cast<double>(Limits::lowest())) return Limits::lowest();
  return std::isnan(value) ? T{} : static_cast<T>(value);
}

// Calls visit(element number, scale, zero point) for every element of a quantised tensor.
template <class Visit>
void ForEachScale(const TensorType& type, const Visit& visit) {
  if (!type.quantization) return;
  const Quantization& quantization = *type.quantization;
  const AxisSplit split =
      quantization.per_axis() ? SplitAtAxis(type.shape, quantization.axis) : AxisSplit{1, 1, type.element_count()};
  int64_t element = 0;
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t channel = 0; channel < split.size; ++channel) {
      for (int64_t inner = 0; inner < split.inner; ++inner) {
        visit(element++, quantization.scales[channel], quantization.zero_points[channel]);
      }
    }
  }
}

// Calls visit(offset, length, step) for each run along the last axis, in row-major order.
template <class Visit>
void ForEachRow(const Shape& shape, const Shape& strides, const Visit& visit) {
  if (shape.empty()) return visit(0, 1, 0);
  if (shape.back() == 0) return;
  const Shape rows(shape.begin(), shape.end() - 1);
  ForEachIndex(rows, [&](const Shape& index) { visit(Offset(index, strides), shape.back(), strides[rows.size()]); });
}

// A cache-blocked transpose: each element of a long column is in another cache line, or page.
template <class T>
void ReadTransposed(const T* from, int64_t rows, int64_t columns, int64_t step, T* to) {
  constexpr int64_t kRows = 64, kColumns = 8;
  for (int64_t top = 0; top < rows; top += kRows) {
    for (int64_t left = 0; left < columns; left += kColumns) {
      for (int64_t row = top; row < std::min(top + kRows, rows); ++row) {
        for (int64_t column = left; column < std::min(left + kColumns, columns); ++column)
          to[row * columns + column] = from[column * step + row];
      }
    }
  }
}

// As VisitDType, with one type for all of a size. Moving elements needs no more.
template <class Visit>
void VisitSize(DType dtype, const Visit& visit) {
  if (SizeOf(dtype) == 1) return visit(std::array<uint8_t, 1>{});
  if (SizeOf(dtype) == 2) return visit(std::array<uint8_t, 2>{});
  if (SizeOf(dtype) == 4) return visit(std::array<uint8_t, 4>{});
  visit(std::array<uint8_t, 8>{});
}

}  // namespace

// Out of line, so that the linker cannot pick an unoptimised copy of the fill loop from a caller.
Tensor::Tensor(TensorType type) : type_(std::move(type)), bytes_(std::make_shared<Bytes>(type_.byte_size())) {}

StatusOr<Tensor> Tensor::FromBytes(TensorType type, ByteView bytes) {
  KILN_RETURN_IF_ERROR(Validate(type));
  if (std::ssize(bytes) != type.byte_size()) {
    return Invalid("%s takes %d bytes, but the data has %d", ToString(type), type.byte_size(), bytes.size());
  }
  Tensor tensor(std::move(type));
  std::ranges::copy(bytes, tensor.mutable_bytes().begin());
  return tensor;
}

struct Tensor::Maker {
  uint64_t origin = 0;
  std::function<Tensor()> make;
  std::shared_ptr<const NarrowTensor> narrow;
  std::mutex mutex;
  std::shared_ptr<Bytes> kept;
  std::atomic<bool> is_kept = false;
};

Tensor Tensor::Deferred(TensorType type, uint64_t origin, std::function<Tensor()> make,
                        std::shared_ptr<const NarrowTensor> narrow) {
  Tensor tensor;
  tensor.type_ = std::move(type);
  tensor.bytes_ = nullptr;
  tensor.maker_ = std::make_shared<Maker>();
  tensor.maker_->origin = origin;
  tensor.maker_->make = std::move(make);
  tensor.maker_->narrow = std::move(narrow);
  return tensor;
}

Tensor Tensor::DerivedFrom(const Tensor& source, ByteView recipe, TensorType type,
                           std::function<Tensor(const Tensor&)> make) {
  if (source.maker_ == nullptr) return make(source);
  const std::string types = ToString(source.type()) + ToString(type);
  return Deferred(std::move(type), Fingerprint(recipe, Fingerprint(AsBytes(types), source.maker_->origin)),
                  [source, from = std::move(make)] { return from(source.Made()); });
}

std::optional<uint64_t> Tensor::origin() const {
  return maker_ != nullptr ? std::optional(maker_->origin) : std::nullopt;
}

const NarrowTensor* Tensor::narrow() const {
  const NarrowTensor* source = maker_ != nullptr ? maker_->narrow.get() : nullptr;
  return source != nullptr && dtype() == DType::kFloat32 && shape() == source->codes.shape() ? source : nullptr;
}

Tensor Tensor::Made() const {
  if (maker_ == nullptr) return *this;
  if (!maker_->is_kept) return maker_->make().Made().ViewAs(type_);
  Tensor made = *this;
  made.bytes_ = maker_->kept;
  made.maker_ = nullptr;
  return made;
}

Bytes& Tensor::MakeOnce() const {
  if (maker_->is_kept) return *maker_->kept;
  const std::scoped_lock lock(maker_->mutex);
  if (!maker_->is_kept) maker_->kept = Made().bytes_;
  maker_->is_kept = true;
  return *maker_->kept;
}

bool Tensor::operator==(const Tensor& other) const {
  return type_ == other.type_ && ((origin() && origin() == other.origin()) || stored() == other.stored());
}

Tensor Dequantize(const Tensor& tensor) {
  if (!tensor.type().quantization) return tensor;
  Tensor real(tensor.type().Real());
  const std::span<float> out = real.mutable_values<float>();
  VisitDType(tensor.dtype(), [&]<class T>(T) {
    const std::span<const T> in = tensor.values<T>();
    ForEachScale(tensor.type(), [&](int64_t i, float scale, int32_t zero_point) {
      out[i] = scale * static_cast<float>(static_cast<double>(in[i]) - zero_point);
    });
  });
  return real;
}

Tensor Quantize(const Tensor& real, const TensorType& type) {
  Tensor stored(type);
  const std::span<const float> in = real.values<float>();
  VisitDType(type.dtype, [&]<class T>(T) {
    const std::span<T> out = stored.mutable_values<T>();
    ForEachScale(type, [&](int64_t i, float scale, int32_t zero_point) {
      const double steps = std::isnan(in[i]) ? 0 : std::nearbyint(in[i] / scale);
      out[i] = Saturate<T>(steps + zero_point);
    });
  });
  return stored;
}

Tensor CastTo(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor.ViewAs({dtype, tensor.shape()});
  Tensor result(TensorType{dtype, tensor.shape()});
  VisitDType(tensor.dtype(), [&]<class From>(From) {
    VisitDType(dtype, [&]<class To>(To) {
      std::ranges::transform(tensor.values<From>(), result.mutable_values<To>().begin(), [&](From value) {
        if (dtype == DType::kBool || tensor.dtype() == DType::kBool) return static_cast<To>(value != 0);
        if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) return Saturate<To>(value);
        return static_cast<To>(value);
      });
    });
  });
  return result;
}

StatusOr<Tensor> FromHalves(const Shape& shape, ByteView bytes, bool bfloat16) {
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, shape}));
  KILN_ASSIGN_OR_RETURN(const Tensor halves, Tensor::FromBytes({DType::kInt16, shape}, bytes));
  Tensor floats(TensorType{DType::kFloat32, shape});
  std::ranges::transform(halves.values<uint16_t>(), floats.mutable_values<float>().begin(), [&](uint32_t bits) {
    if (bfloat16) return std::bit_cast<float>(bits << 16);
    const int exponent = static_cast<int>(bits >> 10 & 31);
    const auto fraction = static_cast<float>(bits & 1023);
    const float magnitude = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                            : exponent == 0 ? std::ldexp(fraction, -24)
                                            : std::ldexp(fraction + 1024, exponent - 25);
    return bits >> 15 != 0 ? -magnitude : magnitude;
  });
  return floats;
}

Tensor ReadStrided(const Tensor& source, const Shape& shape, const Shape& strides, int64_t first) {
  Tensor result(TensorType{source.dtype(), shape});
  VisitSize(source.dtype(), [&]<class T>(T) {
    const std::span<const T> in = source.values<T>();
    T* out = result.mutable_values<T>().data();
    if (shape.size() == 2 && strides[0] == 1)
      return ReadTransposed(in.data() + first, shape[0], shape[1], strides[1], out);
    ForEachRow(shape, strides, [&](int64_t offset, int64_t length, int64_t step) {
      const T* from = in.data() + first + offset;
      T* to = std::exchange(out, out + length);
      for (int64_t i = 0; i < length; ++i) to[i] = from[i * step];
    });
  });
  return result;
}

void WriteStrided(const Tensor& source, Tensor& destination, const Shape& strides, int64_t first) {
  VisitSize(source.dtype(), [&]<class T>(T) {
    const T* in = source.values<T>().data();
    const std::span<T> out = destination.mutable_values<T>();
    ForEachRow(source.shape(), strides, [&](int64_t offset, int64_t length, int64_t step) {
      const T* from = std::exchange(in, in + length);
      T* to = out.data() + first + offset;
      for (int64_t i = 0; i < length; ++i) to[i * step] = from[i];
    });
  });
}

TensorType Transposed(const TensorType& type, const Permutation& permutation) {
  TensorType result = type.WithShape(Permute(type.shape, permutation));
  if (result.quantization && result.quantization->per_axis()) {
    result.quantization->axis = Inverse(permutation)[result.quantization->axis];
  }
  return result;
}

Tensor Transposed(const Tensor& tensor, const Permutation& permutation) {
  if (const NarrowTensor* narrow = tensor.narrow()) return Widen(Transposed(*narrow, permutation)).value();
  const TensorType type = Transposed(tensor.type(), permutation);
  const Shape strides = Permute(Strides(tensor.shape()), permutation);
  return Tensor::DerivedFrom(tensor, AsBytes(strides), type, [=](const Tensor& source) {
    return ReadStrided(source, type.shape, strides).ViewAs(type);
  });
}

}  // namespace kiln

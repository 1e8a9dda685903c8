#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kiln/base/bytes.h"
#include "kiln/base/type.h"

namespace kiln {

struct NarrowTensor;

/// Dense row-major values with their type. Copies share the values, so only the code that makes a tensor writes to it.
class Tensor {
 public:
  Tensor() : Tensor(TensorType{.shape = {0}}) {}

  /// Zeros. `type` must have passed Validate.
  explicit Tensor(TensorType type);

  /// The checked way in, for values from outside.
  static StatusOr<Tensor> FromBytes(TensorType type, ByteView bytes);

  /// A lazy tensor: `make` runs only if the values are read, so a compile need not load weights that it only passes on.
  /// `origin` is a fingerprint of how they are made, so tensors with equal origins must have equal bytes.
  static Tensor Deferred(TensorType type, uint64_t origin, std::function<Tensor()> make,
                         std::shared_ptr<const NarrowTensor> narrow = nullptr);
  /// make(source), which is deferred if the source is. `recipe` must hold all else that the result depends on.
  static Tensor DerivedFrom(const Tensor& source, ByteView recipe, TensorType type,
                            std::function<Tensor(const Tensor&)> make);

  /// Takes one value for each element of `shape`; any that are missing are zero.
  template <class T>
  static Tensor Of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(TensorType{DTypeOf<T>(), std::move(shape)});
    std::copy_n(values.begin(), std::min<int64_t>(std::ssize(values), tensor.size()),
                tensor.mutable_values<T>().begin());
    return tensor;
  }

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t size() const { return type_.element_count(); }

  ByteView bytes() const { return stored(); }
  std::span<uint8_t> mutable_bytes() { return stored(); }

  /// T must be the C++ type of dtype().
  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(stored().data()), stored().size() / sizeof(T)};
  }
  template <class T>
  std::span<T> mutable_values() {
    return {reinterpret_cast<T*>(stored().data()), stored().size() / sizeof(T)};
  }

  /// The same bytes under another type of the same byte size.
  Tensor ViewAs(TensorType type) const {
    Tensor view = *this;
    view.type_ = std::move(type);
    return view;
  }

  /// Set if it is deferred.
  std::optional<uint64_t> origin() const;
  /// What it was widened from (narrow_tensor.h), or null.
  const NarrowTensor* narrow() const;
  /// The values, materialised. Unlike reading a deferred tensor, this does not cache them in it.
  Tensor Made() const;

  /// Equal types and equal bytes.
  bool operator==(const Tensor& other) const;

 private:
  struct Maker;
  Bytes& stored() const { return bytes_ != nullptr ? *bytes_ : MakeOnce(); }
  Bytes& MakeOnce() const;

  TensorType type_;
  std::shared_ptr<Bytes> bytes_;  // Null if there is a maker.
  std::shared_ptr<Maker> maker_;
};

/// The real values of a quantised tensor, as float32. Any other tensor comes back as it is.
Tensor Dequantize(const Tensor& tensor);

/// Stores float32 values as the quantised `type`: round(real / scale) + zero_point, halves to even, saturated. NaN
/// becomes the zero point.
Tensor Quantize(const Tensor& real, const TensorType& type);

/// Converts each stored value to `dtype`. From float to integer it drops the fraction and saturates, and NaN becomes 0.
/// Between integers it wraps. As a bool, anything but 0 is 1.
Tensor CastTo(const Tensor& tensor, DType dtype);

/// IEEE binary16 or bfloat16 values as float32.
StatusOr<Tensor> FromHalves(const Shape& shape, ByteView bytes, bool bfloat16 = false);

/// A tensor of `shape` whose element at an index is the source's element number first + Offset(index, strides).
Tensor ReadStrided(const Tensor& source, const Shape& shape, const Shape& strides, int64_t first = 0);

/// The reverse: writes every element of `source` into `destination`.
void WriteStrided(const Tensor& source, Tensor& destination, const Shape& strides, int64_t first);

TensorType Transposed(const TensorType& type, const Permutation& permutation);
Tensor Transposed(const Tensor& tensor, const Permutation& permutation);

}  // namespace kiln

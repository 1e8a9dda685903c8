#include "kiln/ir/ops/reduction.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "kiln/base/cancellation.h"

namespace kiln {
namespace {

constexpr double kLowest = -std::numeric_limits<double>::infinity();

// Floats are combined as doubles, and integers in 64 bits that wrap.
template <class Total>
Total Combine(Reduce::Kind kind, Total total, Total x) {
  using Wide = std::conditional_t<std::is_integral_v<Total>, uint64_t, Total>;
  if (kind == Reduce::Kind::kMax) return std::max(total, x);
  if (kind == Reduce::Kind::kMin) return std::min(total, x);
  if (kind == Reduce::Kind::kProduct) return static_cast<Total>(static_cast<Wide>(total) * static_cast<Wide>(x));
  return static_cast<Total>(static_cast<Wide>(total) + static_cast<Wide>(x));
}

// The identity element, which is the reduction of no elements.
template <class T>
T Identity(Reduce::Kind kind, DType dtype) {
  using Limits = std::numeric_limits<T>;
  if (kind == Reduce::Kind::kMax) return Limits::has_infinity ? static_cast<T>(-Limits::infinity()) : Limits::lowest();
  if (kind == Reduce::Kind::kMin && dtype != DType::kBool)
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return kind == Reduce::Kind::kSum || kind == Reduce::Kind::kMean ? T{0} : T{1};
}

// Replaces each line of the input along `axis` with function(line), a vector of the result's element type.
template <class From, class Function>
void MapLines(const Tensor& input, int64_t axis, Tensor& result, const Function& function) {
  const AxisSplit split = SplitAtAxis(input.shape(), axis);
  ForEachIndex({split.outer, split.inner}, [&](const Shape& at) {
    std::vector<From> line(split.size);
    for (int64_t i = 0; i < split.size; ++i)
      line[i] = input.values<From>()[(at[0] * split.size + i) * split.inner + at[1]];
    const auto mapped = function(line);
    const auto out = result.mutable_values<typename decltype(mapped)::value_type>();
    for (int64_t i = 0; i < std::ssize(mapped); ++i)
      out[(at[0] * std::ssize(mapped) + i) * split.inner + at[1]] = mapped[i];
  });
}

StatusOr<TensorType> SameFloats(Types inputs, int64_t axis) {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(ExpectAxis(inputs[0], axis));
  return inputs[0];
}

}  // namespace

StatusOr<TensorType> Dense::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 2, "input"));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[1], 2, "weights"));
  KILN_RETURN_IF_ERROR(clamp.Validate());
  const Shape& input = inputs[0].shape;
  const Shape& weights = inputs[1].shape;
  if (input[1] != weights[1] || ElementCount(weights) == 0 || inputs[2].shape != Shape{weights[0]}) {
    return Invalid("input %s, weights %s and bias %s do not fit together", ToString(input), ToString(weights),
                   ToString(inputs[2].shape));
  }
  return inputs[0].WithShape({input[0], weights[0]});
}

void Dense::Evaluate(Tensors inputs, Tensor& result) const {
  const int64_t depth = inputs[0].shape()[1];
  const std::span<const float> x = inputs[0].values<float>();
  const std::span<const float> w = inputs[1].values<float>();
  float* out = result.mutable_values<float>().data();
  ForEachIndex(result.shape(), [&](const Shape& index) {
    CancellationPoint();
    double sum = inputs[2].values<float>()[index[1]];
    for (int64_t k = 0; k < depth; ++k) sum += double{x[index[0] * depth + k]} * w[index[1] * depth + k];
    *out++ = clamp.Clamp(static_cast<float>(sum));
  });
}

StatusOr<TensorType> MatMul::InferType(Types inputs) const {
  if (inputs[0].dtype != inputs[1].dtype || inputs[0].dtype == DType::kBool)
    return Invalid("cannot multiply matrices %s and %s", ToString(inputs[0]), ToString(inputs[1]));
  const Shape& a = inputs[0].shape;
  const Shape& b = inputs[1].shape;
  if (a.size() != 3 || b.size() != 3 || a[2] != b[1] || a[2] == 0 || (a[0] != b[0] && a[0] != 1 && b[0] != 1)) {
    return Invalid("cannot multiply matrices %s and %s", ToString(a), ToString(b));
  }
  return inputs[0].WithShape({a[0] == 1 ? b[0] : a[0], a[1], b[2]});
}

void MatMul::Evaluate(Tensors inputs, Tensor& result) const {
  const Shape a_strides = BroadcastStrides(inputs[0].shape());
  const Shape b_strides = BroadcastStrides(inputs[1].shape());
  const auto multiply_as = [&]<class T>(T) {
    const Tensor a = CastTo(inputs[0], DTypeOf<T>()), b = CastTo(inputs[1], DTypeOf<T>());
    Tensor sums(TensorType{DTypeOf<T>(), result.shape()});
    T* out = sums.mutable_values<T>().data();
    ForEachIndex(result.shape(), [&](const Shape& index) {
      CancellationPoint();
      const T* row = &a.values<T>()[index[0] * a_strides[0] + index[1] * a_strides[1]];
      const T* column = &b.values<T>()[index[0] * b_strides[0] + index[2]];
      T sum = 0;
      for (int64_t k = 0; k < a.shape()[2]; ++k) sum += row[k] * column[k * b_strides[1]];
      *out++ = sum;
    });
    return CastTo(sums, result.dtype());
  };
  result = IsFloat(result.dtype()) ? multiply_as(double{}) : multiply_as(uint64_t{});
}

std::string_view Name(Reduce::Kind kind) {
  constexpr std::string_view kNames[] = {"sum", "mean", "product", "min", "max"};
  return kNames[static_cast<size_t>(kind)];
}

StatusOr<TensorType> Reduce::InferType(Types inputs) const {
  if (inputs[0].dtype == DType::kBool && kind != Kind::kMin && kind != Kind::kMax)
    return Invalid("bools have no %s", Name(kind));
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end()) {
    return Invalid("the axes to reduce repeat or are out of order");
  }
  TensorType result = inputs[0];
  for (const int64_t axis : axes) {
    KILN_RETURN_IF_ERROR(ExpectAxis(result, axis));
    result.shape[axis] = 1;
  }
  return result;
}

void Reduce::Evaluate(Tensors inputs, Tensor& result) const {
  VisitDType(result.dtype(), [&]<class T>(T) {
    using Integer = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    using Total = std::conditional_t<std::is_integral_v<T>, Integer, double>;
    std::vector<Total> totals(result.size(), Identity<T>(kind, result.dtype()));
    const Shape strides = BroadcastStrides(result.shape());
    const T* in = inputs[0].values<T>().data();
    ForEachIndex(inputs[0].shape(), [&](const Shape& index) {
      Total& total = totals[Offset(index, strides)];
      total = Combine<Total>(kind, total, *in++);
    });
    std::ranges::transform(totals, result.mutable_values<T>().begin(), [&](Total total) {
      const int64_t count = inputs[0].size() / result.size();
      const bool divides = kind == Kind::kMean && (count > 0 || !std::is_integral_v<T>);
      return static_cast<T>(divides ? total / static_cast<Total>(count) : total);
    });
  });
}

Reduce Reduce::Permuted(const Permutation& permutation) const {
  std::vector<int64_t> moved = Permute(Inverse(permutation), axes);
  std::ranges::sort(moved);
  return {kind, moved};
}

StatusOr<TensorType> Softmax::InferType(Types inputs) const { return SameFloats(inputs, axis); }

void Softmax::Evaluate(Tensors inputs, Tensor& result) const {
  MapLines<float>(inputs[0], axis, result, [](std::vector<float> line) {
    double largest = kLowest;  // Subtracting it keeps exp from overflowing.
    double sum = 0;
    for (const double x : line) largest = std::max(largest, x);
    for (const double x : line) sum += std::exp(x - largest);
    for (float& x : line) x = static_cast<float>(std::exp(x - largest) / sum);
    return line;
  });
}

StatusOr<TensorType> LayerNorm::InferType(Types inputs) const { return SameFloats(inputs, axis); }

void LayerNorm::Evaluate(Tensors inputs, Tensor& result) const {
  MapLines<float>(inputs[0], axis, result, [&](std::vector<float> line) {
    const auto count = static_cast<double>(line.size());
    const double mean = std::accumulate(line.begin(), line.end(), 0.0) / count;
    double variance = 0;
    for (const double x : line) variance += (x - mean) * (x - mean) / count;
    for (float& x : line) x = static_cast<float>((x - mean) / std::sqrt(variance + epsilon));
    return line;
  });
}

StatusOr<TensorType> TopIndices::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectAxis(inputs[0], axis));
  TensorType result{DType::kInt64, inputs[0].shape};
  if (count < 0 || count > result.shape[axis])
    return Invalid("cannot take the top %d of an axis of size %d", count, result.shape[axis]);
  result.shape[axis] = count;
  return result;
}

void TopIndices::Evaluate(Tensors inputs, Tensor& result) const {
  VisitDType(inputs[0].dtype(), [&]<class T>(T) {
    MapLines<T>(inputs[0], axis, result, [&](const std::vector<T>& line) {
      const auto less = [&](int64_t a, int64_t b) {
        return !std::isnan(line[a]) && (std::isnan(line[b]) || line[a] < line[b]);
      };
      std::vector<int64_t> order(line.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return largest ? less(b, a) : less(a, b); });
      order.resize(count);
      return order;
    });
  });
}

StatusOr<TensorType> Resample::InferType(Types inputs) const {
  KILN_ASSIGN_OR_RETURN(TensorType result, SameFloats(inputs, axis));
  KILN_RETURN_IF_ERROR(ExpectIndices(indices, result.shape[axis]));
  if (taps < 1 || std::ssize(indices) % taps != 0 || weights.size() != indices.size()) {
    return Invalid("%d indices and %d weights do not make sets of %d taps", indices.size(), weights.size(), taps);
  }
  result.shape[axis] = std::ssize(indices) / taps;
  return result;
}

void Resample::Evaluate(Tensors inputs, Tensor& result) const {
  MapLines<float>(inputs[0], axis, result, [&](const std::vector<float>& line) {
    std::vector<double> sums(indices.size() / taps);
    for (size_t i = 0; i < indices.size(); ++i) sums[i / taps] += double{weights[i]} * line[indices[i]];
    return std::vector<float>(sums.begin(), sums.end());
  });
}

}  // namespace kiln

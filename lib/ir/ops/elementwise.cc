#include "kiln/ir/ops/elementwise.h"

#include <cmath>

namespace kiln {
namespace {

double Apply(Unary::Kind kind, double x) {
  switch (kind) {
    case Unary::Kind::kAbs:
      return std::abs(x);
    case Unary::Kind::kNeg:
      return -x;
    case Unary::Kind::kExp:
      return std::exp(x);
    case Unary::Kind::kLog:
      return std::log(x);
    case Unary::Kind::kSqrt:
      return std::sqrt(x);
    case Unary::Kind::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case Unary::Kind::kTanh:
      break;
  }
  return std::tanh(x);
}

template <class T>
T Apply(Binary::Kind kind, T a, T b) {
  // Unsigned arithmetic wraps where signed arithmetic would be undefined.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto wide = [](T x) { return static_cast<Wide>(x); };
  switch (kind) {
    case Binary::Kind::kAdd:
      return static_cast<T>(wide(a) + wide(b));
    case Binary::Kind::kSub:
      return static_cast<T>(wide(a) - wide(b));
    case Binary::Kind::kMul:
      return static_cast<T>(wide(a) * wide(b));
    case Binary::Kind::kDiv:
      return std::is_signed_v<T> && b == T(-1) ? static_cast<T>(-wide(a)) : static_cast<T>(a / b);
    case Binary::Kind::kMin:
      return std::isnan(b) ? b : std::min(a, b);
    case Binary::Kind::kMax:
      break;
  }
  return std::isnan(b) ? b : std::max(a, b);
}

}  // namespace

StatusOr<TensorType> Clamp::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(range.Validate());
  return inputs[0];
}

void Clamp::Evaluate(Tensors inputs, Tensor& result) const {
  std::ranges::transform(inputs[0].values<float>(), result.mutable_values<float>().begin(),
                         [&](float x) { return range.Clamp(x); });
}

std::string_view Name(Unary::Kind kind) {
  constexpr std::string_view kNames[] = {"abs", "neg", "exp", "log", "sqrt", "sigmoid", "tanh"};
  return kNames[static_cast<size_t>(kind)];
}

StatusOr<TensorType> Unary::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  return inputs[0];
}

void Unary::Evaluate(Tensors inputs, Tensor& result) const {
  std::ranges::transform(inputs[0].values<float>(), result.mutable_values<float>().begin(),
                         [&](float x) { return static_cast<float>(Apply(kind, x)); });
}

std::string_view Name(Binary::Kind kind) {
  constexpr std::string_view kNames[] = {"add", "sub", "mul", "div", "min", "max"};
  return kNames[static_cast<size_t>(kind)];
}

StatusOr<TensorType> Binary::InferType(Types inputs) const {
  const TensorType& a = inputs[0];
  const TensorType& b = inputs[1];
  const auto mismatch = [&] { return Invalid("cannot %s %s and %s", Name(kind), ToString(a), ToString(b)); };
  if (a.dtype != b.dtype || a.rank() != b.rank()) return mismatch();
  if (!clamp.is_everything()) KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(clamp.Validate());

  TensorType result = a;
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] == 1) result.shape[axis] = b.shape[axis];
    if (b.shape[axis] != 1 && b.shape[axis] != result.shape[axis]) return mismatch();
  }
  return result;
}

Status Binary::Evaluate(Tensors inputs, Tensor& result) const {
  const Tensor a = ReadStrided(inputs[0], result.shape(), BroadcastStrides(inputs[0].shape()));
  const Tensor b = ReadStrided(inputs[1], result.shape(), BroadcastStrides(inputs[1].shape()));
  return VisitDType(result.dtype(), [&]<class T>(T zero) {
    if (std::is_integral_v<T> && kind == Kind::kDiv && std::ranges::count(b.values<T>(), zero) > 0) {
      return Invalid("an integer is divided by zero");
    }
    std::ranges::transform(a.values<T>(), b.values<T>(), result.mutable_values<T>().begin(), [&](T x, T y) {
      if constexpr (std::is_floating_point_v<T>) return clamp.Clamp(Apply(kind, x, y));
      return Apply(kind, x, y);
    });
    return OkStatus();
  });
}

Range Normalize::ResultRange() const {
  std::vector<float> ends;
  for (size_t c = 0; c < mean.size(); ++c) {
    for (const float pixel : {0.0F, 255.0F}) ends.push_back((pixel - mean[c]) / deviation[c]);
  }
  const auto [min, max] = std::ranges::minmax(ends);
  return {min, max};
}

StatusOr<TensorType> Normalize::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(ExpectAxis(inputs[0], axis));
  const int64_t channels = inputs[0].shape[axis];
  if (channels == 0 || std::ssize(mean) != channels || std::ssize(deviation) != channels) {
    return Invalid("%d means and %d deviations do not fit %d channels", mean.size(), deviation.size(), channels);
  }
  if (std::ranges::count(deviation, 0.0F) > 0) return Invalid("a deviation is zero");
  return inputs[0];
}

void Normalize::Evaluate(Tensors inputs, Tensor& result) const {
  const std::span<const float> in = inputs[0].values<float>();
  const std::span<float> out = result.mutable_values<float>();
  const AxisSplit split = SplitAtAxis(result.shape(), axis);
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const int64_t channel = i / split.inner % split.size;
    out[i] = (in[i] - mean[channel]) / deviation[channel];
  }
}

}  // namespace kiln

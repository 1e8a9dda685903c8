#include "kiln/ir/ops/elementwise.h"

#include <cmath>
#include <numbers>

namespace kiln {
namespace {

struct Function {
  Unary::Kind kind;
  std::string_view name;
  double (*apply)(double);
};

using enum Unary::Kind;
constexpr Function kFunctions[] = {
    {kAbs, "abs", fabs},
    {kNeg, "neg", [](double x) { return -x; }},
    {kSign, "sign", [](double x) { return x > 0   ? 1
                                          : x < 0 ? -1
                                                  : x; }},
    {kFloor, "floor", floor},
    {kCeil, "ceil", ceil},
    {kRound, "round", nearbyint},
    {kExp, "exp", exp},
    {kLog, "log", log},
    {kExpm1, "expm1", expm1},
    {kLog1p, "log1p", log1p},
    {kSqrt, "sqrt", sqrt},
    {kErf, "erf", erf},
    {kSin, "sin", sin},
    {kCos, "cos", cos},
    {kTan, "tan", tan},
    {kAsin, "asin", asin},
    {kAcos, "acos", acos},
    {kAtan, "atan", atan},
    {kSinh, "sinh", sinh},
    {kCosh, "cosh", cosh},
    {kAsinh, "asinh", asinh},
    {kAcosh, "acosh", acosh},
    {kAtanh, "atanh", atanh},
    {kSigmoid, "sigmoid", [](double x) { return 1 / (1 + exp(-x)); }},
    {kSoftplus, "softplus", [](double x) { return std::max(x, 0.0) + log1p(exp(-fabs(x))); }},
    {kSilu, "silu", [](double x) { return x / (1 + exp(-x)); }},
    {kHardSwish, "hard_swish", [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }},
    {kGelu, "gelu", [](double x) { return x * (1 + erf(x / std::numbers::sqrt2)) / 2; }},
    {kGeluTanh, "gelu_tanh",
     [](double x) { return x * (1 + tanh(sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2; }},
    {kTanh, "tanh", tanh},
};

const Function& FunctionOf(Unary::Kind kind) { return *std::ranges::find(kFunctions, kind, &Function::kind); }

// The shape that operands of one rank broadcast to.
std::optional<Shape> BroadcastShape(Types inputs) {
  Shape shape = inputs[0].shape;
  for (const TensorType& input : inputs) {
    if (input.shape.size() != shape.size()) return std::nullopt;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) shape[axis] = input.shape[axis];
      if (input.shape[axis] != 1 && input.shape[axis] != shape[axis]) return std::nullopt;
    }
  }
  return shape;
}

Tensor Broadcast(const Tensor& tensor, const Shape& shape) {
  return tensor.shape() == shape ? tensor : ReadStrided(tensor, shape, BroadcastStrides(tensor.shape()));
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
    case Binary::Kind::kRemainder:
      if constexpr (std::is_integral_v<T>) return std::is_signed_v<T> && b == T(-1) ? T{} : static_cast<T>(a % b);
      return static_cast<T>(std::fmod(a, b));
    case Binary::Kind::kPow:
      return static_cast<T>(std::pow(a, b));
    case Binary::Kind::kPRelu:
      return a > 0 ? a : static_cast<T>(a == 0 ? a : a * b);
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

std::string_view Name(Unary::Kind kind) { return FunctionOf(kind).name; }

StatusOr<TensorType> Unary::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectAnyFloat(inputs));
  return inputs[0];
}

void Unary::Evaluate(Tensors inputs, Tensor& result) const {
  const auto evaluate = [&]<class T>(T) {
    std::ranges::transform(inputs[0].values<T>(), result.mutable_values<T>().begin(),
                           [apply = FunctionOf(kind).apply](T x) { return static_cast<T>(apply(x)); });
  };
  result.dtype() == DType::kFloat64 ? evaluate(double{}) : evaluate(float{});
}

std::string_view Name(Binary::Kind kind) {
  constexpr std::string_view kNames[] = {"add", "sub", "mul", "div", "remainder", "pow", "prelu", "min", "max"};
  return kNames[static_cast<size_t>(kind)];
}

StatusOr<TensorType> Binary::InferType(Types inputs) const {
  const DType dtype = inputs[0].dtype;
  const std::optional<Shape> shape = BroadcastShape(inputs);
  if (!shape || dtype != inputs[1].dtype || (dtype == DType::kBool && kind != Kind::kMin && kind != Kind::kMax)) {
    return Invalid("cannot %s %s and %s", Name(kind), ToString(inputs[0]), ToString(inputs[1]));
  }
  if (!clamp.is_everything()) KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  if (kind == Kind::kPow || kind == Kind::kPRelu) KILN_RETURN_IF_ERROR(ExpectAnyFloat(inputs));
  KILN_RETURN_IF_ERROR(clamp.Validate());
  return TensorType{dtype, *shape};
}

Status Binary::Evaluate(Tensors inputs, Tensor& result) const {
  const Tensor a = Broadcast(inputs[0], result.shape());
  const Tensor b = Broadcast(inputs[1], result.shape());
  return VisitDType(result.dtype(), [&]<class T>(T zero) {
    const bool divides = kind == Kind::kDiv || kind == Kind::kRemainder;
    if (std::is_integral_v<T> && divides && std::ranges::count(b.values<T>(), zero) > 0) {
      return Invalid("an integer is divided by zero");
    }
    std::ranges::transform(a.values<T>(), b.values<T>(), result.mutable_values<T>().begin(), [&](T x, T y) {
      if constexpr (std::is_same_v<T, float>) return clamp.Clamp(Apply(kind, x, y));
      return Apply(kind, x, y);
    });
    return OkStatus();
  });
}

std::string_view Name(Bitwise::Kind kind) {
  constexpr std::string_view kNames[] = {"and", "or", "xor", "shift_left", "shift_right"};
  return kNames[static_cast<size_t>(kind)];
}

StatusOr<TensorType> Bitwise::InferType(Types inputs) const {
  const std::optional<Shape> shape = BroadcastShape(inputs);
  if (shape && IsInteger(inputs[0].dtype) && inputs[0].dtype == inputs[1].dtype)
    return TensorType{inputs[0].dtype, *shape};
  return Invalid("cannot combine the bits of %s and %s", ToString(inputs[0]), ToString(inputs[1]));
}

void Bitwise::Evaluate(Tensors inputs, Tensor& result) const {
  const bool is_signed = !IsUnsigned(result.dtype());
  const Tensor a = CastTo(Broadcast(inputs[0], result.shape()), DType::kUInt64);
  const Tensor b = CastTo(Broadcast(inputs[1], result.shape()), DType::kUInt64);
  Tensor wide(a.type());
  std::ranges::transform(a.values<uint64_t>(), b.values<uint64_t>(), wide.mutable_values<uint64_t>().begin(),
                         [&](uint64_t x, uint64_t y) -> uint64_t {
                           if (kind == Kind::kShiftLeft) return y < 64 ? x << y : 0;
                           if (kind != Kind::kShiftRight)
                             return kind == Kind::kAnd ? x & y : kind == Kind::kOr ? x | y : x ^ y;
                           if (is_signed) return static_cast<int64_t>(x) >> std::min<uint64_t>(y, 63);
                           return y < 64 ? x >> y : 0;
                         });
  result = CastTo(wide, result.dtype());
}

std::string_view Name(Compare::Kind kind) {
  constexpr std::string_view kNames[] = {"equal", "not_equal", "less", "less_or_equal"};
  return kNames[static_cast<size_t>(kind)];
}

StatusOr<TensorType> Compare::InferType(Types inputs) const {
  const std::optional<Shape> shape = BroadcastShape(inputs);
  if (shape && inputs[0].dtype == inputs[1].dtype) return TensorType{DType::kBool, *shape};
  return Invalid("cannot compare %s and %s", ToString(inputs[0]), ToString(inputs[1]));
}

void Compare::Evaluate(Tensors inputs, Tensor& result) const {
  const Tensor a = Broadcast(inputs[0], result.shape());
  const Tensor b = Broadcast(inputs[1], result.shape());
  VisitDType(a.dtype(), [&]<class T>(T) {
    std::ranges::transform(a.values<T>(), b.values<T>(), result.mutable_bytes().begin(), [&](T x, T y) {
      return kind == Kind::kEqual ? x == y : kind == Kind::kNotEqual ? x != y : kind == Kind::kLess ? x < y : x <= y;
    });
  });
}

StatusOr<TensorType> Select::InferType(Types inputs) const {
  const std::optional<Shape> shape = BroadcastShape(inputs);
  if (shape && inputs[0].dtype == DType::kBool && inputs[1].dtype == inputs[2].dtype)
    return TensorType{inputs[1].dtype, *shape};
  return Invalid("cannot select by %s between %s and %s", ToString(inputs[0]), ToString(inputs[1]),
                 ToString(inputs[2]));
}

void Select::Evaluate(Tensors inputs, Tensor& result) const {
  const Tensor condition = Broadcast(inputs[0], result.shape());
  const Tensor a = Broadcast(inputs[1], result.shape());
  const Tensor b = Broadcast(inputs[2], result.shape());
  VisitDType(result.dtype(), [&]<class T>(T) {
    const std::span<T> out = result.mutable_values<T>();
    for (size_t i = 0; i < out.size(); ++i) out[i] = condition.bytes()[i] != 0 ? a.values<T>()[i] : b.values<T>()[i];
  });
}

StatusOr<TensorType> DynamicQuantize::InferType(Types inputs) const {
  if (inputs[0].dtype != DType::kFloat32) return Invalid("it takes float32, not %s", ToString(inputs[0]));
  if (per_row) KILN_RETURN_IF_ERROR(ExpectAxis(inputs[0], 0));
  return inputs[0];
}

void DynamicQuantize::Evaluate(Tensors inputs, Tensor& result) const {
  const int64_t length = per_row ? result.shape().back() : result.size();
  for (int64_t first = 0; first < result.size(); first += length) {
    const std::span<const float> row = inputs[0].values<float>().subspan(first, length);
    float low = 0, high = 0;
    for (const float x : row) std::tie(low, high) = std::pair(x < low ? x : low, x > high ? x : high);
    const float step = (high - low) / UINT8_MAX;
    const float scale = step > 0 ? step : 1;
    const float zero = std::min<float>(UINT8_MAX, std::nearbyint(-low / scale));
    std::ranges::transform(row, &result.mutable_values<float>()[first], [&](float x) {
      const float steps = std::nearbyint(x / scale);
      return (std::isnan(steps) ? 0 : std::clamp(steps, -zero, UINT8_MAX - zero)) * scale;
    });
  }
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

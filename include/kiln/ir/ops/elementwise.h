#pragma once

#include <algorithm>
#include <limits>

#include "kiln/ir/op.h"

namespace kiln {

/// A closed interval. By default it holds every number, so clamping to it changes nothing.
struct Range {
  float min = -std::numeric_limits<float>::infinity();
  float max = std::numeric_limits<float>::infinity();
  static constexpr auto Fields() { return std::tuple{Field{"min", &Range::min}, Field{"max", &Range::max}}; }

  static constexpr Range Relu() { return {.min = 0}; }
  bool is_everything() const { return *this == Range{}; }
  /// NaN passes through.
  float Clamp(float x) const { return std::min(std::max(x, min), max); }
  /// Clamping to the result equals clamping to this range and then to `next`.
  Range Then(Range next) const { return {next.Clamp(min), next.Clamp(max)}; }
  Status Validate() const { return min <= max ? OkStatus() : Invalid("bounds [%g, %g] are reversed or NaN", min, max); }

  bool operator==(const Range&) const = default;
};

/// Limits every element to a range.
struct Clamp {
  static constexpr OpInfo kInfo = {.name = "clamp", .elementwise = true};
  Range range;
  static constexpr auto Fields() { return std::tuple{Field{"range", &Clamp::range}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

/// A function of each float32 or float64.
struct Unary {
  static constexpr OpInfo kInfo = {.name = "unary", .elementwise = true};
  enum class Kind : uint8_t {
    kAbs,
    kNeg,
    kSign,
    kFloor,
    kCeil,
    kRound,  // Halves to even.
    kExp,
    kLog,
    kExpm1,
    kLog1p,
    kSqrt,
    kErf,
    kSin,
    kCos,
    kTan,
    kAsin,
    kAcos,
    kAtan,
    kSinh,
    kCosh,
    kAsinh,
    kAcosh,
    kAtanh,
    kSigmoid,
    kSoftplus,   // log(1 + exp(x))
    kSilu,       // x * sigmoid(x)
    kHardSwish,  // x * clamp(x / 6 + 0.5, 0, 1)
    kGelu,       // x * (1 + erf(x / sqrt(2))) / 2
    kGeluTanh,   // x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2
    kTanh,
  };
  Kind kind;
  static constexpr auto Fields() { return std::tuple{Field{"kind", &Unary::kind}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};
std::string_view Name(Unary::Kind kind);
constexpr Unary::Kind Last(Unary::Kind) { return Unary::Kind::kTanh; }

/// clamp(a op b). The operands have the same rank and element type, and axes of size 1 broadcast. Min and max give NaN
/// if either operand is NaN. Integers wrap and divide towards zero. Only float32 takes a clamp.
struct Binary {
  static constexpr OpInfo kInfo = {.name = "binary", .inputs = 2, .elementwise = true};
  enum class Kind : uint8_t {
    kAdd,
    kSub,
    kMul,
    kDiv,
    kRemainder,  // With the sign of a, as in C.
    kPow,        // Floats only.
    kPRelu,      // a, or a * b where a is negative. Floats only.
    kMin,        // On bools, these two are "and" and "or", and no other kind applies.
    kMax,
  };
  Kind kind;
  Range clamp;
  static constexpr auto Fields() { return std::tuple{Field{"kind", &Binary::kind}, Field{"clamp", &Binary::clamp}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  Status Evaluate(Tensors inputs, Tensor& result) const;
};
std::string_view Name(Binary::Kind kind);
constexpr Binary::Kind Last(Binary::Kind) { return Binary::Kind::kMax; }

/// On integers that broadcast as the operands of Binary do. A right shift of a signed type is arithmetic. A shift by a
/// negative amount, or by the width or more, shifts every bit out.
struct Bitwise {
  static constexpr OpInfo kInfo = {.name = "bitwise", .inputs = 2, .elementwise = true};
  enum class Kind : uint8_t { kAnd, kOr, kXor, kShiftLeft, kShiftRight };
  Kind kind;
  static constexpr auto Fields() { return std::tuple{Field{"kind", &Bitwise::kind}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};
std::string_view Name(Bitwise::Kind kind);
constexpr Bitwise::Kind Last(Bitwise::Kind) { return Bitwise::Kind::kShiftRight; }

/// Bools, from operands that broadcast as those of Binary do. NaN is unequal to everything.
struct Compare {
  static constexpr OpInfo kInfo = {.name = "compare", .inputs = 2, .elementwise = true};
  enum class Kind : uint8_t { kEqual, kNotEqual, kLess, kLessOrEqual };
  Kind kind;
  static constexpr auto Fields() { return std::tuple{Field{"kind", &Compare::kind}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};
std::string_view Name(Compare::Kind kind);
constexpr Compare::Kind Last(Compare::Kind) { return Compare::Kind::kLessOrEqual; }

/// Operand 1 where the bool operand 0 is true, and operand 2 elsewhere. All three broadcast as those of Binary do.
struct Select {
  static constexpr OpInfo kInfo = {.name = "select", .inputs = 3, .elementwise = true};

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

/// Turns pixels into a network's input: (pixel - mean[c]) / deviation[c], where c is the index along `axis`.
struct Normalize {
  static constexpr OpInfo kInfo = {.name = "normalize"};
  int64_t axis;
  std::vector<float> mean;
  std::vector<float> deviation;
  static constexpr auto Fields() {
    return std::tuple{Field{"axis", &Normalize::axis}, Field{"mean", &Normalize::mean},
                      Field{"deviation", &Normalize::deviation}};
  }

  /// What pixels from 0 to 255 become, over all channels.
  Range ResultRange() const;

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  Normalize Permuted(const Permutation& permutation) const { return {Inverse(permutation)[axis], mean, deviation}; }
};

/// Fake quantisation at run time: rounds floats to 256 levels that span their range and zero, as ONNX's
/// DynamicQuantizeLinear does, and dequantises them again. NaN becomes zero.
struct DynamicQuantize {
  static constexpr OpInfo kInfo = {.name = "dynamic_quantize"};
  /// Whether each row along the last axis has its own scale and zero point.
  bool per_row = false;
  static constexpr auto Fields() { return std::tuple{Field{"per_row", &DynamicQuantize::per_row}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  std::optional<DynamicQuantize> Permuted(const Permutation&) const {
    return per_row ? std::nullopt : std::optional(*this);
  }
};

}  // namespace kiln

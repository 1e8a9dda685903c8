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

struct Unary {
  static constexpr OpInfo kInfo = {.name = "unary", .elementwise = true};
  enum class Kind : uint8_t { kAbs, kNeg, kExp, kLog, kSqrt, kSigmoid, kTanh };
  Kind kind;
  static constexpr auto Fields() { return std::tuple{Field{"kind", &Unary::kind}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};
std::string_view Name(Unary::Kind kind);

/// clamp(a op b). The operands have one rank and one element type, and an axis of size 1 is repeated to match the other
/// operand's. Min and max give NaN if either operand is NaN. Integers wrap, divide towards zero and take no clamp.
struct Binary {
  static constexpr OpInfo kInfo = {.name = "binary", .inputs = 2, .elementwise = true};
  enum class Kind : uint8_t { kAdd, kSub, kMul, kDiv, kMin, kMax };
  Kind kind;
  Range clamp;
  static constexpr auto Fields() { return std::tuple{Field{"kind", &Binary::kind}, Field{"clamp", &Binary::clamp}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  Status Evaluate(Tensors inputs, Tensor& result) const;
};
std::string_view Name(Binary::Kind kind);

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

}  // namespace kiln

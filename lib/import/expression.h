// Arithmetic on a model's values, written as formulas: Where(x < 0, x + size, x).
#pragma once

#include <type_traits>

#include "import/builder.h"

namespace kiln {

/// A value with its builder, or a number, which takes the element type of the value beside it. Operands broadcast as in
/// NumPy, and a failed one is passed on.
class Expr : public Built {
 public:
  Expr(ModelBuilder& builder, const Built& value) : Built(value), builder_(&builder) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Expr(Number number) : Built(nullptr), number_(static_cast<double>(number)) {}

  Expr As(DType dtype) const { return With(builder_->Cast(*this, dtype)); }
  Expr Reshaped(Shape shape) const { return With(builder_->ReshapeTo(*this, std::move(shape))); }
  Expr Transposed(const Permutation& order) const { return With(builder_->Transposed(*this, order)); }
  /// `count` elements from `start` along an axis.
  Expr Part(int64_t axis, int64_t start, int64_t count) const;
  /// The elements at `indices` along an axis.
  Expr At(const Built& indices, int64_t axis = 0) const { return With(builder_->Add(Gather{axis}, {*this, indices})); }
  /// The result of an op that has this as its one operand.
  Expr Then(Op op) const { return With(builder_->Add(std::move(op), {*this})); }
  Expr Then(Unary::Kind function) const { return Then(Unary{function}); }

  friend Expr operator+(const Expr& a, const Expr& b) { return Apply(Binary{Binary::Kind::kAdd}, a, b); }
  friend Expr operator-(const Expr& a, const Expr& b) { return Apply(Binary{Binary::Kind::kSub}, a, b); }
  friend Expr operator*(const Expr& a, const Expr& b) { return Apply(Binary{Binary::Kind::kMul}, a, b); }
  friend Expr operator/(const Expr& a, const Expr& b) { return Apply(Binary{Binary::Kind::kDiv}, a, b); }
  friend Expr operator%(const Expr& a, const Expr& b) { return Apply(Binary{Binary::Kind::kRemainder}, a, b); }
  friend Expr operator<(const Expr& a, const Expr& b) { return Apply(Compare{Compare::Kind::kLess}, a, b); }
  friend Expr Min(const Expr& a, const Expr& b) { return Apply(Binary{Binary::Kind::kMin}, a, b); }
  friend Expr Max(const Expr& a, const Expr& b) { return Apply(Binary{Binary::Kind::kMax}, a, b); }
  friend Expr Pow(const Expr& a, const Expr& b) { return Apply(Binary{Binary::Kind::kPow}, a, b); }
  friend Expr Equal(const Expr& a, const Expr& b) { return Apply(Compare{Compare::Kind::kEqual}, a, b); }
  friend Expr Where(const Expr& condition, const Expr& a, const Expr& b) {
    return condition.With(condition.builder_->Broadcasting(Select{}, {condition, a.Beside(b), b.Beside(a)}));
  }

 private:
  Expr With(const Built& value) const { return {*builder_, value}; }
  Built Beside(const Expr& other) const;
  static Expr Apply(const Op& op, const Expr& a, const Expr& b);

  ModelBuilder* builder_ = nullptr;  // Null for a number.
  double number_ = 0;
};

}  // namespace kiln

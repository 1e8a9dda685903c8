#include "import/expression.h"

#include "import/decompose.h"

namespace kiln {

Expr Expr::Part(int64_t axis, int64_t start, int64_t count) const {
  return With(SliceAxis(*builder_, *this, axis, start, count));
}

Built Expr::Beside(const Expr& other) const {
  return builder_ != nullptr ? Built(*this) : other.builder_->ScalarLike(number_, other);
}

Expr Expr::Apply(const Op& op, const Expr& a, const Expr& b) {
  if (const auto* binary = op.as<Binary>(); binary != nullptr && b.builder_ == nullptr) {
    using enum Binary::Kind;
    const Binary::Kind kind = binary->kind;
    const bool adds = kind == kAdd || kind == kSub, scales = kind == kMul || kind == kDiv || kind == kPow;
    if ((adds && b.number_ == 0) || (scales && b.number_ == 1)) return a;
  }
  const Expr& value = a.builder_ != nullptr ? a : b;
  const Built left = a.Beside(b);
  return value.With(value.builder_->Broadcasting(op, {left, b.Beside(a)}));
}

}  // namespace kiln

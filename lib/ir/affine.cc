#include "ir/affine.h"

#include <algorithm>
#include <cmath>

#include "ir/condition.h"
#include "kiln/ir/ops.h"

namespace kiln {
namespace {

constexpr int kMostAffineNodes = 256;
// With an index up to kMaxTrips, these keep scale * index + offset below 2^24, where float32 is exact.
constexpr int64_t kLargestScale = 8, kLargestOffset = 1 << 22;

std::optional<int64_t> WholeNumber(const Tensor& constant, int64_t element) {
  const Tensor one = ReadStrided(constant, {}, {}, element);
  if (!IsFloat(one.dtype())) return CastTo(one, DType::kInt64).values<int64_t>()[0];
  const double number = CastTo(one, DType::kFloat64).values<double>()[0];
  return number == std::trunc(number) && std::abs(number) < 0x1p62 ? std::optional(static_cast<int64_t>(number))
                                                                   : std::nullopt;
}

bool IsSmall(const Affine& f) {
  return std::abs(f.scale) <= kLargestScale && f.offset >= -kLargestOffset && f.offset <= kLargestOffset;
}

std::optional<Affine> Combined(Binary::Kind kind, const Affine& a, const Affine& b) {
  if (!IsSmall(a) || !IsSmall(b)) return std::nullopt;
  Affine result = a.base != nullptr ? a : b;
  if (kind == Binary::Kind::kMul && (a.base == nullptr || b.base == nullptr)) {
    result.scale = a.scale * b.offset + b.scale * a.offset;
    result.offset = a.offset * b.offset;
  } else if (kind == Binary::Kind::kAdd || kind == Binary::Kind::kSub) {
    if (b.base != nullptr && (b.base != result.base || b.element != result.element)) return std::nullopt;
    const int64_t sign = kind == Binary::Kind::kAdd ? 1 : -1;
    result.scale = a.scale + sign * b.scale;
    result.offset = a.offset + sign * b.offset;
  } else {
    return std::nullopt;
  }
  return IsSmall(result) ? std::optional(result) : std::nullopt;
}

// Each node that is visited counts against a budget, which bounds both the work and the recursion.
class AffineTracer {
 public:
  Affine Of(const Value* value, int64_t element) {
    const TensorType& type = value->type();
    const bool may_wrap = SizeOf(type.dtype) < 4;
    std::optional<Affine> found;
    if (value->constant() != nullptr && !type.quantization) {
      if (const std::optional<int64_t> number = WholeNumber(*value->constant(), element))
        found = Affine{.offset = *number};
    } else if (!may_wrap && !type.quantization && --nodes_left_ > 0) {
      found = Through(value->producer(), element);
    }
    return found.value_or(Affine{value, element, 1, 0});
  }

  std::optional<int64_t> FirstFalse(const Value* condition, const Value* index) {
    if (const Tensor* known = condition->constant()) return IsTrue(*known) ? INT64_MAX : 0;
    Node& node = condition->producer();
    if (--nodes_left_ <= 0) return std::nullopt;
    if (node.is<Reshape>()) return FirstFalse(node.input(), index);
    if (const NodeRef<Compare> compare(node); compare)
      return FirstFalse(compare->kind, Of(node.input(0), 0), Of(node.input(1), 0), index);
    const NodeRef<Binary> both(node);
    if (!both || both->kind != Binary::Kind::kMin) return std::nullopt;
    const std::optional<int64_t> a = FirstFalse(node.input(0), index), b = FirstFalse(node.input(1), index);
    return a && b ? std::min(a, b) : std::nullopt;
  }

 private:
  std::optional<Affine> Through(Node& node, int64_t element) {
    const int64_t count = node.result()->type().element_count();
    if (node.is<Reshape>()) return Of(node.input(), element);
    if (node.is<Convert>()) {
      const Affine source = Of(node.input(), element);
      const bool is_whole = source.base != nullptr && !IsFloat(source.base->type().Real().dtype);
      return is_whole ? std::optional(source) : std::nullopt;
    }
    if (const NodeRef<Slice> slice(node); slice && slice->shape.size() == 1)
      return Of(node.input(), slice->start[0] + element * slice->step[0]);
    if (node.is<Concat>() && node.result()->type().rank() == 1) {
      for (const Value* part : node.inputs()) {
        if (element < part->shape()[0]) return Of(part, element);
        element -= part->shape()[0];
      }
    }
    const NodeRef<Binary> binary(node);
    if (!binary || !binary->clamp.is_everything()) return std::nullopt;
    Affine operands[2];
    for (const size_t i : {0, 1}) {
      const int64_t size = node.input(i)->type().element_count();
      if (size != 1 && size != count) return std::nullopt;
      operands[i] = Of(node.input(i), element % size);
    }
    return Combined(binary->kind, operands[0], operands[1]);
  }

  // b - a = margin - slope * index
  static std::optional<int64_t> FirstFalse(Compare::Kind kind, const Affine& a, const Affine& b, const Value* index) {
    for (const Affine& side : {a, b}) {
      if (side.base != nullptr && side.base != index) return std::nullopt;
    }
    constexpr int64_t kFar = int64_t{1} << 40;
    const int64_t slope = a.scale - b.scale;
    int64_t margin = std::clamp(b.offset, -kFar, kFar) - std::clamp(a.offset, -kFar, kFar);
    if (kind == Compare::Kind::kEqual) return margin != 0 ? 0 : slope != 0 ? 1 : INT64_MAX;
    if (kind == Compare::Kind::kNotEqual) {
      if (margin == 0) return 0;
      return slope != 0 && margin % slope == 0 && margin / slope > 0 ? margin / slope : INT64_MAX;
    }
    if (kind == Compare::Kind::kLessOrEqual) ++margin;
    return margin <= 0 ? 0 : slope > 0 ? CeilDiv(margin, slope) : INT64_MAX;
  }

  int nodes_left_ = kMostAffineNodes;
};

}  // namespace

Affine AffineOf(const Value* value, int64_t element) { return AffineTracer().Of(value, element); }

std::optional<int64_t> FirstFalse(const Value* condition, const Value* index) {
  return AffineTracer().FirstFalse(condition, index);
}

}  // namespace kiln

#include "import/lengths/size_tracer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kiln/ir/ops.h"

namespace kiln {
namespace {

// Enough for any shape or list of pads.
constexpr int64_t kMostTracedElements = 4 * int64_t{kMaxRank};
// No sum or product of two such numbers overflows. Constants beyond it, such as the end of a slice, are only compared.
constexpr int64_t kLargestSize = kMaxTensorBytes;

bool IsWithin(SizeBounds bounds, int64_t least, int64_t most) { return bounds.least >= least && bounds.most <= most; }

Size Sum(Size a, const Size& b, int64_t times) {
  a.offset += times * b.offset;
  for (const auto& [unknown, factor] : b.factors) a.factors[unknown] += times * factor;
  std::erase_if(a.factors, [](const auto& entry) { return entry.second == 0; });
  return a;
}

std::optional<Size> ExactQuotient(Size size, int64_t divisor) {
  bool is_exact = size.offset % divisor == 0;
  size.offset /= divisor;
  for (auto& [unknown, factor] : size.factors) {
    is_exact &= factor % divisor == 0;
    factor /= divisor;
  }
  return is_exact ? std::optional(size) : std::nullopt;
}

// Whether the type holds each whole number within the bounds.
bool HoldsExactly(DType dtype, SizeBounds bounds) {
  if (dtype == DType::kBool) return IsWithin(bounds, 0, 1);
  if (dtype == DType::kInt32) return IsWithin(bounds, INT32_MIN, INT32_MAX);
  return dtype == DType::kInt64 || (IsFloat(dtype) && IsWithin(bounds, -(1 << 24), 1 << 24));
}

}  // namespace

void SizeTracer::Declare(Value* scalar, SizeBounds bounds) {
  if (scalar->constant() != nullptr || Follows(scalar)) return;
  const Size size = Unknown(bounds);
  sizes_[scalar] = {size};
  scalars_.emplace(size, scalar);
}

Size SizeTracer::Unknown(SizeBounds bounds) {
  if (bounds.least == bounds.most) return {bounds.least};
  unknowns_.push_back(bounds);
  return {0, {{unknowns_.size() - 1, 1}}};
}

SizeBounds SizeTracer::BoundsOf(const Size& size) const {
  SizeBounds bounds{size.offset, size.offset};
  for (const auto& [unknown, factor] : size.factors) {
    const int64_t a = factor * unknowns_[unknown].least, b = factor * unknowns_[unknown].most;
    bounds = {bounds.least + std::min(a, b), bounds.most + std::max(a, b)};
  }
  return bounds;
}

std::optional<SizeBounds> SizeTracer::BoundsOf(const Value* scalar) const {
  const Sizes sizes = SizesOf(scalar);
  const std::optional<Size> size = sizes.size() == 1 ? sizes[0] : std::nullopt;
  return size ? std::optional(BoundsOf(*size)) : std::nullopt;
}

SizeTracer::Sizes SizeTracer::SizesOf(const Value* value) const {
  if (const auto found = sizes_.find(value); found != sizes_.end()) return found->second;
  Sizes sizes(std::min(value->type().element_count(), kMostTracedElements + 1));
  const Tensor* constant = value->constant();
  if (constant == nullptr || constant->size() > kMostTracedElements || constant->type().quantization) return sizes;
  const Tensor whole = CastTo(*constant, DType::kInt64);
  const Tensor real = CastTo(*constant, DType::kFloat64), back = CastTo(whole, DType::kFloat64);
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (real.values<double>()[i] == back.values<double>()[i]) sizes[i] = Size{whole.values<int64_t>()[i]};
  }
  return sizes;
}

// Running the op on the elements' indices tells where each one goes.
SizeTracer::Sizes SizeTracer::Moved(const Node& node) const {
  Sizes pool;
  std::vector<Tensor> operands;
  for (const Value* input : node.inputs()) {
    if (node.is<Gather>() && !operands.empty()) {
      if (input->constant() == nullptr) return {};
      operands.push_back(*input->constant());
      continue;
    }
    const std::span<int64_t> numbers =
        operands.emplace_back(TensorType{DType::kInt64, input->shape()}).mutable_values<int64_t>();
    std::iota(numbers.begin(), numbers.end(), std::ssize(pool));
    std::ranges::copy(SizesOf(input), std::back_inserter(pool));
  }
  const auto moved = node.op().Evaluate(operands, std::array{TensorType{DType::kInt64, node.result()->shape()}});
  Sizes sizes;
  if (!moved.ok()) return sizes;
  for (const int64_t number : (*moved)[0].values<int64_t>()) sizes.push_back(pool[number]);
  return sizes;
}

SizeTracer::Sizes SizeTracer::Reduced(const Node& node) {
  using enum Reduce::Kind;
  const Reduce::Kind kind = node.op().as<Reduce>()->kind;
  const Sizes terms = SizesOf(node.input());
  if (kind == kMean || terms.empty() || node.result()->type().element_count() != 1) return {};
  const Binary::Kind step = kind == kSum       ? Binary::Kind::kAdd
                            : kind == kProduct ? Binary::Kind::kMul
                            : kind == kMin     ? Binary::Kind::kMin
                                               : Binary::Kind::kMax;
  std::optional<Size> total = terms[0];
  for (const std::optional<Size>& term : std::span(terms).subspan(1))
    total = total && term ? Combined(step, *total, *term) : std::nullopt;
  return {total};
}

std::optional<Size> SizeTracer::Combined(Binary::Kind kind, const Size& a, const Size& b) {
  using enum Binary::Kind;
  const SizeBounds x = BoundsOf(a), y = BoundsOf(b);
  const bool are_small = IsWithin(x, -kLargestSize, kLargestSize) && IsWithin(y, -kLargestSize, kLargestSize);
  if (kind == kMin || kind == kMax) {
    const SizeBounds excess = are_small ? BoundsOf(Sum(a, b, -1)) : SizeBounds{-1, 1};
    if (x.most <= y.least || excess.most <= 0) return kind == kMin ? a : b;
    if (y.most <= x.least || excess.least >= 0) return kind == kMin ? b : a;
    return Unknown(kind == kMin ? SizeBounds{std::min(x.least, y.least), std::min(x.most, y.most)}
                                : SizeBounds{std::max(x.least, y.least), std::max(x.most, y.most)});
  }
  if (!are_small) return std::nullopt;
  if (kind == kAdd || kind == kSub) return Sum(a, b, kind == kAdd ? 1 : -1);
  if (kind == kMul && (a.is_constant() || b.is_constant()))
    return a.is_constant() ? Sum({}, b, a.offset) : Sum({}, a, b.offset);
  if (kind != kDiv || !b.is_constant() || b.offset <= 0) return std::nullopt;
  const std::optional<Size> exact = ExactQuotient(a, b.offset);
  return exact ? exact : Unknown({x.least / b.offset, x.most / b.offset});
}

Size SizeTracer::Compared(Compare::Kind kind, SizeBounds difference) {
  using enum Compare::Kind;
  const auto [least, most] = difference;
  if (kind == kLess) return Unknown({least > 0, most > 0});
  if (kind == kLessOrEqual) return Unknown({least >= 0, most >= 0});
  const bool may_be_equal = least <= 0 && most >= 0, may_differ = least != 0 || most != 0;
  return Unknown(kind == kEqual ? SizeBounds{!may_differ, may_be_equal} : SizeBounds{!may_be_equal, may_differ});
}

std::optional<Size> SizeTracer::Element(const Node& node, std::span<const std::optional<Size>> operands) {
  const std::optional<Size>&a = operands[0], &b = operands.back();
  if (node.is<Select>() && a && a->is_constant()) return operands[a->offset != 0 ? 1 : 2];
  if (const std::optional<Size>& other = operands[operands.size() / 2]; node.is<Select>() && other && b) {
    if (!(*other < *b) && !(*b < *other)) return b;
    const SizeBounds x = BoundsOf(*other), y = BoundsOf(*b);
    return Unknown({std::min(x.least, y.least), std::max(x.most, y.most)});
  }
  if (!a || !b) return std::nullopt;
  if (node.is<Convert>()) return a;
  if (const auto* compare = node.op().as<Compare>()) {
    const std::optional<Size> difference = Combined(Binary::Kind::kSub, *b, *a);
    return Compared(compare->kind, difference ? BoundsOf(*difference) : SizeBounds{-1, 1});
  }
  const auto* binary = node.op().as<Binary>();
  if (binary == nullptr || (binary->kind == Binary::Kind::kDiv && IsFloat(node.result()->type().dtype)))
    return std::nullopt;
  return binary->clamp.is_everything() ? Combined(binary->kind, *a, *b) : std::nullopt;
}

Value* SizeTracer::Trace(Graph& graph, Node& node) {
  Value* const result = node.result();
  const TensorType& type = result->type();
  const auto is_long = [](const Value* value) { return value->type().element_count() > kMostTracedElements; };
  if (std::ranges::none_of(node.inputs(), [&](const Value* input) { return Follows(input); }) ||
      std::ranges::any_of(node.inputs(), is_long) || is_long(result) || type.quantization)
    return result;

  Sizes sizes;
  if ((node.op().info().moves_data && !node.is<Pad>()) || node.is<Gather>()) sizes = Moved(node);
  if (node.is<Reduce>()) sizes = Reduced(node);
  if (node.op().info().elementwise) {
    ForEachIndex(type.shape, [&](const Shape& index) {
      Sizes operands;
      for (const Value* input : node.inputs())
        operands.push_back(SizesOf(input)[Offset(index, BroadcastStrides(input->shape()))]);
      sizes.push_back(Element(node, operands));
    });
  }
  std::vector<int64_t> constants;
  for (std::optional<Size>& size : sizes) {
    const SizeBounds bounds = size ? BoundsOf(*size) : SizeBounds{};
    const bool is_constant = size && size->is_constant();
    if (!HoldsExactly(type.dtype, bounds) || (!is_constant && !IsWithin(bounds, -kLargestSize, kLargestSize))) {
      size.reset();
    } else if (size && is_constant) {
      constants.push_back(size->offset);
    }
  }
  if (std::ranges::none_of(sizes, [](const std::optional<Size>& size) { return size.has_value(); })) return result;
  if (constants.size() == sizes.size()) return graph.AddConstant(CastTo(Tensor::Of(type.shape, constants), type.dtype));
  sizes_[result] = sizes;
  const std::optional<Size>& first = sizes[0];
  return first && type == TensorType{DType::kInt64} ? scalars_.emplace(*first, result).first->second : result;
}

}  // namespace kiln

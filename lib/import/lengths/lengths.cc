#include "import/lengths/lengths.h"

#include <algorithm>

#include "import/decompose.h"

namespace kiln {
namespace {

// With less, an open axis could be taken for one of size 1, which reshapes drop and broadcasting repeats.
constexpr int64_t kLeastCapacity = 2;

StatusOr<SizeBounds> BoundsOfLength(ModelBuilder& builder, const Built& length) {
  KILN_RETURN_IF_ERROR(length.status());
  if (const std::optional<SizeBounds> bounds = builder.sizes().BoundsOf(*length)) return *bounds;
  return Unsupported("a size depends on the model's inputs, and Kiln can find no bound for it");
}

// The tensor at its capacity, if it is open along `axis`. Otherwise the value itself.
Built WholeAlong(ModelBuilder& builder, const Built& value, int64_t axis) {
  KILN_RETURN_IF_ERROR(value.status());
  KILN_RETURN_IF_ERROR(ExpectAxis((*value)->type(), axis));
  const OpenAxis* open = builder.OpenAxisOf(*value);
  return open != nullptr && open->axis == axis ? open->whole : value;
}

// The index of the one size that is not known, or sizes.size() if all are.
StatusOr<size_t> PlaceOfOpenSize(const Values& sizes) {
  const auto is_open = [](const Value* size) { return !KnownLength(size); };
  if (std::ranges::count_if(sizes, is_open) <= 1) return std::ranges::find_if(sizes, is_open) - sizes.begin();
  return TwoAxesVary();
}

// With 1 in place of a size that is not known.
StatusOr<Shape> KnownPartOf(const Values& sizes) {
  Shape shape;
  for (const Value* size : sizes) shape.push_back(KnownLength(size).value_or(1));
  KILN_RETURN_IF_ERROR(Validate({DType::kBool, shape}));
  return shape;
}

}  // namespace

Status TwoAxesVary() { return Unsupported("the lengths of two axes of one tensor would depend on the data"); }

std::optional<int64_t> KnownLength(const Value* length) {
  const Tensor* constant = length->constant();
  return constant != nullptr ? std::optional(constant->values<int64_t>()[0]) : std::nullopt;
}

Expr LengthOf(ModelBuilder& builder, const Built& value, int64_t axis) {
  if (!value.ok()) return {builder, value};
  const OpenAxis* open = builder.OpenAxisOf(*value);
  return {builder, open != nullptr && open->axis == axis ? open->length : builder.Integer((*value)->shape()[axis])};
}

Built LengthsOf(ModelBuilder& builder, Value* value) {
  const Shape& shape = value->shape();
  if (builder.OpenAxisOf(value) == nullptr) return builder.Constant(Tensor::Of({std::ssize(shape)}, shape));
  Values lengths;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) lengths.push_back(*LengthOf(builder, value, axis));
  return Stack(builder, lengths, 0);
}

StatusOr<Values> SizesIn(ModelBuilder& builder, const Built& sizes, std::string_view role) {
  KILN_RETURN_IF_ERROR(sizes.status());
  Values scalars;
  if (!builder.sizes().Follows(*sizes)) {
    KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> known, builder.KnownInts(sizes, role));
    if (known.size() > 2 * size_t{kMaxRank}) return Invalid("the %s has %d numbers", role, known.size());
    for (const int64_t size : known) scalars.push_back(builder.Integer(size));
    return scalars;
  }
  const Expr vector = Expr(builder, sizes).As(DType::kInt64).Reshaped({-1});
  for (int64_t i = 0; i < (*sizes)->type().element_count(); ++i) {
    KILN_ASSIGN_OR_RETURN(scalars.emplace_back(), vector.Part(0, i, 1).Reshaped({}));
    KILN_RETURN_IF_ERROR(BoundsOfLength(builder, scalars.back()).status());
  }
  return scalars;
}

Built WithLength(ModelBuilder& builder, const Built& whole, int64_t axis, const Built& length) {
  KILN_RETURN_IF_ERROR(whole.status());
  KILN_RETURN_IF_ERROR(ExpectAxis((*whole)->type(), axis));
  KILN_ASSIGN_OR_RETURN(Value* limited, Min(Max(Expr(builder, length), 0), (*whole)->shape()[axis]));
  KILN_ASSIGN_OR_RETURN(const SizeBounds bounds, BoundsOfLength(builder, limited));
  if (bounds.least == bounds.most) return CropOrPad(builder, whole, axis, bounds.most);
  return builder.Opened(CropOrPad(builder, whole, axis, std::max(bounds.most, kLeastCapacity)), axis, limited);
}

Built Filled(ModelBuilder& builder, const Built& value, int64_t axis, int64_t size, const Built& fill) {
  KILN_ASSIGN_OR_RETURN(Value* whole, CropOrPad(builder, WholeAlong(builder, value, axis), axis, size));
  KILN_ASSIGN_OR_RETURN(Value* length, LengthOf(builder, value, axis));
  if (KnownLength(length) >= size) return whole;
  const Shape along = AlongAxis(whole->type().rank(), axis, size);
  const Expr is_used = Expr(builder, Iota(builder, along)) < Expr(builder, length);
  return Where(is_used, {builder, whole}, fill.ok() && *fill == nullptr ? 0 : Expr(builder, fill));
}

// A stable sort of the mask puts its true elements first.
Built PositionsOfTrue(ModelBuilder& builder, const Built& mask) {
  KILN_RETURN_IF_ERROR(mask.status());
  // Cached, since exporters repeat NonZero for each tensor that a mask selects from.
  Value*& positions = builder.positions_of_true[*mask];
  if (positions != nullptr) return positions;
  const int64_t count = (*mask)->type().element_count();
  const Expr flags(builder, Filled(builder, Expr(builder, mask).As(DType::kBool).Reshaped({count}), 0, count));
  KILN_ASSIGN_OR_RETURN(Value* length, flags.As(DType::kInt64).Then(Reduce{Reduce::Kind::kSum, {0}}).Reshaped({}));
  builder.sizes().Declare(length, {0, count});
  KILN_ASSIGN_OR_RETURN(positions, WithLength(builder, flags.Then(TopIndices{0, count}), 0, length));
  return positions;
}

Built CoordinatesOfTrue(ModelBuilder& builder, const Built& mask) {
  const Expr positions(builder, PositionsOfTrue(builder, mask));
  KILN_RETURN_IF_ERROR(positions.status());
  const Shape shape = WithRank((*mask)->shape(), 1), strides = Strides(shape);
  Values rows;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr steps = positions / strides[axis];
    KILN_ASSIGN_OR_RETURN(rows.emplace_back(), axis == 0 ? steps : steps % shape[axis]);
  }
  return Stack(builder, rows, 0);
}

Built TopIndicesOf(ModelBuilder& builder, const Built& value, int64_t axis, const Built& count, bool largest) {
  KILN_RETURN_IF_ERROR(value.status());
  KILN_RETURN_IF_ERROR(ExpectAxis((*value)->type(), axis));
  KILN_ASSIGN_OR_RETURN(const SizeBounds bounds, BoundsOfLength(builder, count));
  const int64_t most = std::max(std::min(bounds.most, (*value)->shape()[axis]), bounds.least);
  const Built indices = builder.Add(TopIndices{axis, most, largest}, {value});
  return bounds.least == bounds.most ? indices : WithLength(builder, indices, axis, count);
}

Built ReshapeToSizes(ModelBuilder& builder, Value* value, Values sizes) {
  const auto refusal = [&] {
    return Unsupported(
        "an axis whose length depends on the data can be reshaped only if the axes before it keep their total size");
  };
  const OpenAxis* open = builder.OpenAxisOf(value);
  if (open == nullptr) return refusal();
  const AxisSplit from = SplitAtAxis(value->shape(), open->axis);
  KILN_ASSIGN_OR_RETURN(size_t place, PlaceOfOpenSize(sizes));
  const auto left = std::ranges::find(sizes, std::optional<int64_t>(-1), KnownLength);
  if (left != sizes.end()) {
    *left = builder.Integer(1);
    KILN_ASSIGN_OR_RETURN(const Shape rest, KnownPartOf(sizes));
    const bool is_open = place == sizes.size();
    if ((!is_open && sizes[place] != open->length) || ElementCount(rest) == 0) return refusal();
    const Expr factor(builder, is_open ? open->length : builder.Integer(1));
    KILN_ASSIGN_OR_RETURN(*left, factor * (from.outer * from.inner) / ElementCount(rest));
    if (is_open) place = left - sizes.begin();
  }
  KILN_ASSIGN_OR_RETURN(Shape shape, KnownPartOf(sizes));
  const auto axis = static_cast<int64_t>(place);
  if (place == sizes.size() || SplitAtAxis(shape, axis).outer != from.outer || ElementCount(shape) == 0)
    return refusal();
  const int64_t inner = SplitAtAxis(shape, axis).inner;
  shape[place] = CeilDiv(from.size * from.inner, inner);
  const Built rows = builder.ReshapeTo(open->whole, {from.outer, from.size * from.inner});
  return WithLength(builder, builder.ReshapeTo(CropOrPad(builder, rows, 1, shape[place] * inner), shape), axis,
                    sizes[place]);
}

Built BroadcastToSizes(ModelBuilder& builder, const Built& value, const Values& sizes) {
  KILN_RETURN_IF_ERROR(value.status());
  KILN_ASSIGN_OR_RETURN(const size_t place, PlaceOfOpenSize(sizes));
  KILN_ASSIGN_OR_RETURN(Shape shape, KnownPartOf(sizes));
  if (place == sizes.size()) return BroadcastTo(builder, value, shape);
  // A select between the value and itself is an elementwise op, so it broadcasts the value to the open mask's length.
  KILN_ASSIGN_OR_RETURN(const SizeBounds bounds, BoundsOfLength(builder, sizes[place]));
  Shape along(shape.size(), 1);
  along[place] = std::max<int64_t>(bounds.most, 0);
  const Built mask = builder.Cast(Iota(builder, along), DType::kBool);
  const Expr same(builder, value),
      opened(builder, WithLength(builder, mask, static_cast<int64_t>(place), sizes[place]));
  return BroadcastTo(builder, Where(opened, same, same), shape);
}

Built SliceToSizes(ModelBuilder& builder, const Built& value, int64_t axis, Value* start, Value* end) {
  KILN_ASSIGN_OR_RETURN(Value* whole, WholeAlong(builder, value, axis));
  const Expr length = LengthOf(builder, value, axis);
  const int64_t capacity = whole->shape()[axis];
  const auto resolved = [&](Value* index) {
    const Expr near = Min(Max(Expr(builder, index), -capacity), capacity);
    return Where(near < 0, Max(near + length, 0), Min(near, length));
  };
  const Expr first = resolved(start), count = resolved(end) - first;
  KILN_RETURN_IF_ERROR(count.status());
  if (const std::optional<int64_t> known = KnownLength(*first))
    return WithLength(builder, SliceAxis(builder, whole, axis, *known, capacity - *known), axis, count);
  const Expr positions = Min(Expr(builder, Iota(builder, {capacity})) + first, capacity - 1);
  return WithLength(builder, Expr(builder, whole).At(positions, axis), axis, count);
}

Built PadBySizes(ModelBuilder& builder, Value* value, const Values& before, const Values& after, Value* fill) {
  if (before.size() != value->shape().size() || after.size() != before.size())
    return Invalid("the pads do not fit shape %s", ToString(value->shape()));
  for (int64_t axis = 0; axis < std::ssize(before); ++axis) {
    if (KnownLength(before[axis]) == 0 && KnownLength(after[axis]) == 0) continue;
    const int64_t first = KnownLength(before[axis]).value_or(-1);
    if (first < 0) return Unsupported("a pad in front must be known when compiling, and not be negative");
    if (first > 0) {
      Shape shape = value->shape();
      shape[axis] = first;
      const Built border = BroadcastTo(builder, fill != nullptr ? fill : builder.ScalarLike(0, value), shape);
      KILN_ASSIGN_OR_RETURN(value, builder.Add(Concat{axis}, {border, value}));
    }
    const Expr length = LengthOf(builder, value, axis) + Expr(builder, after[axis]);
    KILN_ASSIGN_OR_RETURN(const SizeBounds bounds, BoundsOfLength(builder, length));
    KILN_ASSIGN_OR_RETURN(value, WithLength(builder, Filled(builder, value, axis, bounds.most, fill), axis, length));
  }
  return value;
}

Built RangeToSize(ModelBuilder& builder, const Built& start, const Built& limit, const Built& step) {
  const auto integer = [&](const Built& number) { return Expr(builder, number).Reshaped({}).As(DType::kInt64); };
  KILN_ASSIGN_OR_RETURN(const Value* stride, integer(step));
  if (KnownLength(stride) != 1 || !IsInteger((*step)->type().dtype))
    return Unsupported("a range whose length depends on the data must count whole numbers in steps of 1");
  const Expr count = integer(limit) - integer(start);
  KILN_ASSIGN_OR_RETURN(const SizeBounds bounds, BoundsOfLength(builder, count));
  const Expr numbers = Expr(builder, Iota(builder, {std::max<int64_t>(bounds.most, 0)})) + integer(start);
  return WithLength(builder, numbers.As((*step)->type().dtype), 0, count);
}

}  // namespace kiln

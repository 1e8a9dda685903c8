#include "import/onnx/values.h"

#include <numeric>

#include "import/lengths/lengths.h"
#include "ir/move_axis.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

Permutation ChannelsToEnd(const Built& value) {
  const int64_t rank = std::max<int64_t>(value.ok() ? (*value)->type().rank() : 0, 2);
  return MoveAxis(rank, 1, rank - 1);
}

}  // namespace

using enum Binary::Kind;

Ints Sequence(int64_t first, int64_t end) {
  Ints values(std::max<int64_t>(end - first, 0));
  std::iota(values.begin(), values.end(), first);
  return values;
}

std::vector<float> RealValues(const Tensor& tensor) {
  const Tensor real = CastTo(Dequantize(tensor), DType::kFloat32);
  return {real.values<float>().begin(), real.values<float>().end()};
}

Built WithNumber(ModelBuilder& builder, Binary::Kind kind, const Built& value, double number) {
  if (((kind == kAdd || kind == kSub) && number == 0) || ((kind == kMul || kind == kDiv) && number == 1)) return value;
  const bool is_wide = value.ok() && RealType(*value) == DType::kFloat64;
  return builder.Arithmetic(kind, value,
                            is_wide ? builder.ScalarLike(number, value) : builder.Scalar(static_cast<float>(number)));
}

Expr WithBias(ModelBuilder& builder, const Built& value, Value* bias) {
  return bias != nullptr ? Expr(builder, value) + Expr(builder, bias) : Expr(builder, value);
}

Built Abs(ModelBuilder& builder, Value* value) {
  if (IsFloat(value)) return builder.Apply(Unary::Kind::kAbs, value);
  if (IsUnsigned(RealType(value))) return value;
  return builder.Arithmetic(kMax, value, builder.Arithmetic(kSub, builder.ScalarLike(0, value), value));
}

Built ChannelsFirst(ModelBuilder& builder, const Built& value) {
  return builder.Transposed(value, Inverse(ChannelsToEnd(value)));
}

Built ChannelsLast(ModelBuilder& builder, const Built& value) {
  return builder.Transposed(value, ChannelsToEnd(value));
}

Value* NumberedLabels(ModelBuilder& builder, const std::vector<std::string>& labels) {
  constexpr size_t kMostShown = 10;
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(labels.size(), kMostShown); ++i)
    shown.push_back(Formatted("%d for %s", i, Quoted(labels[i])));
  builder.Note(Formatted("the model's labels are text, so it gives their indices instead: %s%s", Join(shown, ", "),
                         labels.size() > kMostShown ? ", and so on" : ""));
  return builder.Constant(Vector(Sequence(0, std::ssize(labels))));
}

Built ElementOffsets(ModelBuilder& builder, const Built& data, const Built& indices, int64_t axis) {
  KILN_RETURN_IF_ERROR(data.status());
  KILN_RETURN_IF_ERROR(indices.status());
  const Shape& shape = (*data)->shape();
  const Shape& index_shape = (*indices)->shape();
  bool fits = index_shape.size() == shape.size();
  for (int64_t i = 0; fits && i < std::ssize(shape); ++i) fits = i == axis || index_shape[i] <= shape[i];
  if (!fits) return Invalid("indices %s do not fit data %s", ToString(index_shape), ToString(shape));

  const Shape strides = Strides(shape);
  Built across = Iota(builder, {});
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    if (i == axis) continue;
    across =
        builder.Arithmetic(kAdd, across, Iota(builder, AlongAxis(std::ssize(shape), i, index_shape[i]), strides[i]));
  }
  // Looking each index up resolves a negative one, and refuses one that is out of range.
  const Built along =
      WithLength(builder, Iota(builder, {shape[axis]}, strides[axis]), 0, LengthOf(builder, data, axis));
  return builder.Arithmetic(kAdd, builder.Add(Gather{0}, {along, indices}), across);
}

Built GatherElements(ModelBuilder& builder, const Built& data, const Built& indices, int64_t axis) {
  return builder.Add(Gather{0}, {builder.ReshapeTo(data, {-1}), ElementOffsets(builder, data, indices, axis)});
}

}  // namespace kiln::onnx_import

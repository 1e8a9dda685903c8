#include "import/decompose.h"

#include <algorithm>

#include "import/lengths/lengths.h"
#include "ir/move_axis.h"

namespace kiln {
namespace {

using enum Binary::Kind;

constexpr int64_t kMaxFactor = int64_t{1} << 24;

StatusOr<Shape> ShapeOf(const Built& value) {
  KILN_RETURN_IF_ERROR(value.status());
  return (*value)->shape();
}

int64_t IndexInside(int64_t index, int64_t size, Border border) {
  if (border == Border::kEdge || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  if (border == Border::kWrap) return Modulo(index, size);
  const int64_t turn = border == Border::kReflect ? 2 * size - 2 : 2 * size - 1;
  const int64_t phase = Modulo(index, border == Border::kReflect ? turn : turn + 1);
  return phase < size ? phase : turn - phase;
}

// [..., rows, columns] as [B, rows, columns]. The leading axes are broadcast to `batch`, unless they are all 1.
Built AsMatrices(ModelBuilder& builder, const Built& value, const Shape& shape, Shape batch) {
  const int64_t rows = shape.end()[-2];
  const int64_t columns = shape.back();
  const Built matrices = builder.ReshapeTo(value, shape);
  if (ElementCount(std::span(shape).first(shape.size() - 2)) == 1)
    return builder.ReshapeTo(matrices, {1, rows, columns});
  const int64_t count = ElementCount(batch);
  batch.insert(batch.end(), {rows, columns});
  return builder.ReshapeTo(BroadcastTo(builder, matrices, batch), {count, rows, columns});
}

}  // namespace

StatusOr<Shape> MapShape(const Built& map) {
  KILN_RETURN_IF_ERROR(map.status());
  KILN_RETURN_IF_ERROR(ExpectRank((*map)->type(), 4, "map"));
  return (*map)->shape();
}

Shape AlongAxis(int64_t rank, int64_t axis, int64_t size) {
  Shape shape(rank, 1);
  shape[axis] = size;
  return shape;
}

int64_t Modulo(int64_t value, int64_t period) { return (value % period + period) % period; }

Built SliceAxis(ModelBuilder& builder, const Built& value, int64_t axis, int64_t start, int64_t count) {
  KILN_ASSIGN_OR_RETURN(const Shape shape, ShapeOf(value));
  KILN_RETURN_IF_ERROR(ExpectAxis((*value)->type(), axis));
  Slice slice = Slice::Whole(shape);
  slice.start[axis] = start;
  slice.shape[axis] = count;
  return builder.Add(slice, {value});
}

Built CropOrPad(ModelBuilder& builder, const Built& value, int64_t axis, int64_t size) {
  KILN_RETURN_IF_ERROR(value.status());
  const Shape& shape = (*value)->shape();
  if (size <= shape[axis]) return size == shape[axis] ? value : SliceAxis(builder, value, axis, 0, size);
  Pad pad{Shape(shape.size()), Shape(shape.size())};
  pad.after[axis] = size - shape[axis];
  return builder.Add(pad, {value});
}

Built RowAt(ModelBuilder& builder, const Built& value, int64_t axis, const Built& index) {
  Built row = builder.Add(Gather{axis}, {value, builder.ReshapeTo(index, {})});
  if (!row.ok() || !(*value)->type().has_one_scale()) return row;
  const TensorType& type = (*value)->type();
  return builder.Quantized(row, type.dtype, type.quantization.value_or(Quantization()));
}

Status SetPythonRange(Slice& slice, const Shape& input, int64_t axis, int64_t start, int64_t end, int64_t step) {
  if (step == 0) return Invalid("a step is zero");
  const int64_t size = input[axis];
  step = std::clamp(step, -size - 1, size + 1);  // Any longer step also takes one element.
  const auto resolve = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
  };
  const int64_t distance = step > 0 ? resolve(end) - resolve(start) : resolve(start) - resolve(end);
  slice.start[axis] = std::max<int64_t>(resolve(start), 0);
  slice.step[axis] = step;
  slice.shape[axis] = CeilDiv(std::max<int64_t>(distance, 0), std::abs(step));
  return OkStatus();
}

Built Stack(ModelBuilder& builder, const std::vector<Value*>& values, int64_t axis) {
  std::vector<Value*> parts;
  for (Value* value : values) {
    Shape shape = value->shape();
    if (axis < 0 || axis > std::ssize(shape)) return Invalid("cannot stack %s on axis %d", ToString(shape), axis);
    shape.insert(shape.begin() + axis, 1);
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(), builder.ReshapeTo(value, shape));
  }
  return builder.Add(Concat{axis}, parts);
}

Built BroadcastTo(ModelBuilder& builder, const Built& value, const Shape& shape) {
  KILN_ASSIGN_OR_RETURN(Shape from, ShapeOf(value));
  from = WithRank(from, shape.size());
  Shape to = WithRank(shape, from.size());
  std::ranges::transform(from, to, to.begin(), [](int64_t own, int64_t wanted) { return wanted == 1 ? own : wanted; });
  Built reshaped = builder.ReshapeTo(value, from);
  return from == to ? reshaped : builder.Add(Expand{to}, {reshaped});
}

Built Tile(ModelBuilder& builder, const Built& value, const std::vector<int64_t>& repeats) {
  KILN_ASSIGN_OR_RETURN(Shape shape, ShapeOf(value));
  if (repeats.size() != shape.size()) return Invalid("%d repeats do not fit shape %s", repeats.size(), ToString(shape));
  Built result = value;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (repeats[axis] == 1) continue;
    const AxisSplit split = SplitAtAxis(shape, axis);
    const Built once = builder.ReshapeTo(result, {split.outer, 1, split.size * split.inner});
    KILN_ASSIGN_OR_RETURN(Value* repeated,
                          builder.Add(Expand{{split.outer, repeats[axis], split.size * split.inner}}, {once}));
    shape[axis] *= repeats[axis];
    KILN_ASSIGN_OR_RETURN(result, builder.ReshapeTo(repeated, shape));
  }
  return result;
}

Built PadFromInside(ModelBuilder& builder, const Built& value, const std::vector<int64_t>& before,
                    const std::vector<int64_t>& after, Border border) {
  KILN_ASSIGN_OR_RETURN(const Shape shape, ShapeOf(value));
  if (before.size() != shape.size() || after.size() != shape.size())
    return Invalid("the pads do not fit shape %s", ToString(shape));
  Built result = value;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const auto [least, most] = std::minmax(before[axis], after[axis]);
    if (shape[axis] == 0 || least < -shape[axis] || std::max(most, shape[axis]) > kMaxFactor) {
      return Invalid("pads of %d and %d do not fit an axis of size %d", before[axis], after[axis], shape[axis]);
    }
    KILN_RETURN_IF_ERROR(builder.ReserveTable({before[axis] + shape[axis] + after[axis]}));
    Take take{axis};
    for (int64_t i = -before[axis]; i < shape[axis] + after[axis]; ++i)
      take.indices.push_back(IndexInside(i, shape[axis], border));
    result = builder.Add(std::move(take), {result});
  }
  return result;
}

Built DepthToSpace(ModelBuilder& builder, const Built& map, int64_t block_y, int64_t block_x, bool blocks_first) {
  KILN_ASSIGN_OR_RETURN(const Shape s, MapShape(map));
  if (std::min(block_y, block_x) < 1 || std::max(block_y, block_x) > kMaxFactor || s[1] % (block_y * block_x) != 0) {
    return Invalid("%d channels do not divide into blocks of %dx%d", s[1], block_y, block_x);
  }
  // It works in NHWC, where whole pixels move. The transposes around it cancel those of an NHWC model or target.
  const int64_t channels = s[1] / (block_y * block_x);
  const Built pixels = builder.Transposed(builder.AsMap(map, Layout::kNchw), NchwToNhwc());
  const Built spread =
      blocks_first ? builder.Transposed(builder.ReshapeTo(pixels, {s[0] * s[2], s[3], block_y, block_x, channels}),
                                        {0, 2, 1, 3, 4})
                   : builder.Transposed(builder.ReshapeTo(pixels, {s[0] * s[2], s[3], channels, block_y, block_x}),
                                        {0, 3, 1, 4, 2});
  const Built result = builder.ReshapeTo(spread, {s[0], s[2] * block_y, s[3] * block_x, channels});
  return builder.Transposed(builder.AsMap(result, Layout::kNhwc), NhwcToNchw());
}

Built SpaceToDepth(ModelBuilder& builder, const Built& map, int64_t block) {
  KILN_ASSIGN_OR_RETURN(const Shape s, MapShape(map));
  if (block < 1 || block > std::min(s[2], s[3]) || s[2] % block != 0 || s[3] % block != 0) {
    return Invalid("a map of %s does not divide into blocks of %d", ToString(s), block);
  }
  const Built blocks = builder.ReshapeTo(builder.Transposed(builder.AsMap(map, Layout::kNchw), NchwToNhwc()),
                                         {s[0] * s[2] / block, block, s[3] / block, block * s[1]});
  const Shape pixels = {s[0], s[2] / block, s[3] / block, block * block * s[1]};
  const Built result = builder.ReshapeTo(builder.Transposed(blocks, {0, 2, 1, 3}), pixels);
  return builder.Transposed(builder.AsMap(result, Layout::kNhwc), NhwcToNchw());
}

Built GatherNd(ModelBuilder& builder, const Built& data, const Built& indices, int64_t batch_axes) {
  KILN_ASSIGN_OR_RETURN(const Shape shape, ShapeOf(data));
  KILN_ASSIGN_OR_RETURN(Shape result, ShapeOf(indices));
  if (batch_axes < 0 || batch_axes >= std::ssize(result) || result.back() < 1 ||
      batch_axes + result.back() > std::ssize(shape) ||
      !std::equal(shape.begin(), shape.begin() + batch_axes, result.begin())) {
    return Invalid("indices %s do not fit data %s", ToString(result), ToString(shape));
  }
  const int64_t depth = result.back();
  result.pop_back();
  const Shape addressed(shape.begin() + batch_axes, shape.begin() + batch_axes + depth);
  const int64_t batches = ElementCount(std::span(shape).first(batch_axes));
  KILN_RETURN_IF_ERROR(builder.ReserveTable({batches}));
  std::vector<int64_t> firsts(batches);
  for (int64_t batch = 0; batch < batches; ++batch) firsts[batch] = batch * ElementCount(addressed);

  // Each tuple becomes a row number. An index outside its axis makes that too large, so that the gather refuses it.
  const auto vector = [&](const std::vector<int64_t>& values) {
    return builder.Constant(Tensor::Of({std::ssize(values)}, values));
  };
  const Built tuples = builder.ReshapeTo(builder.Cast(indices, DType::kInt64), {batches, -1, depth});
  const Built negative = builder.Broadcasting(Compare{Compare::Kind::kLess}, {tuples, vector({0})});
  const Built lengths = SliceAxis(builder, LengthsOf(builder, *data), 0, batch_axes, depth);
  const Built wrapped = builder.Broadcasting(Select{}, {negative, builder.Arithmetic(kAdd, tuples, lengths), tuples});
  const Built clamped = builder.Arithmetic(kMin, builder.Arithmetic(kMax, wrapped, vector({0})),
                                           builder.Arithmetic(kSub, lengths, vector({1})));
  const Built inside = builder.Broadcasting(Compare{Compare::Kind::kEqual}, {wrapped, clamped});
  const Built offsets = builder.Broadcasting(
      Select{}, {inside, builder.Arithmetic(kMul, wrapped, vector(Strides(addressed))), vector({kMaxTensorBytes})});
  const Built rows = builder.Arithmetic(kAdd, builder.Add(Reduce{Reduce::Kind::kSum, {2}}, {offsets}),
                                        builder.ReshapeTo(vector(firsts), {batches, 1, 1}));

  const std::span rest = std::span(shape).subspan(batch_axes + depth);
  result.insert(result.end(), rest.begin(), rest.end());
  const Built table = builder.ReshapeTo(data, {batches * ElementCount(addressed), ElementCount(rest)});
  return builder.ReshapeTo(builder.Add(Gather{0}, {table, rows}), result);
}

Built MatrixProduct(ModelBuilder& builder, const Built& a, const Built& b) {
  KILN_ASSIGN_OR_RETURN(Shape left, ShapeOf(a));
  KILN_ASSIGN_OR_RETURN(Shape right, ShapeOf(b));
  const auto mismatch = [&] {
    return Invalid("cannot multiply %s and %s", ToString((*a)->shape()), ToString((*b)->shape()));
  };
  if (left.empty() || right.empty()) return mismatch();
  const bool left_is_vector = left.size() == 1;
  const bool right_is_vector = right.size() == 1;
  if (right_is_vector) right.push_back(1);
  left = WithRank(left, right.size());
  right = WithRank(right, left.size());
  if (left.back() != right.end()[-2]) return mismatch();

  Shape batch(left.size() - 2);
  for (size_t axis = 0; axis < batch.size(); ++axis) batch[axis] = left[axis] == 1 ? right[axis] : left[axis];
  Shape result = batch;
  if (!left_is_vector) result.push_back(left.end()[-2]);
  if (!right_is_vector) result.push_back(right.back());
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, result}));
  if (left.back() == 0) {  // A sum of nothing.
    KILN_RETURN_IF_ERROR(builder.ReserveTable(result));
    return builder.Constant(Tensor({(*a)->type().Real().dtype, result}));
  }

  const bool is_float = IsFloat((*a)->type().Real().dtype);
  if (is_float && (*b)->constant() != nullptr && ElementCount(std::span(right).first(batch.size())) == 1) {
    const Built weights = builder.Transposed(builder.ReshapeTo(b, {left.back(), right.back()}), {1, 0});
    const Built rows = builder.ReshapeTo(a, {-1, left.back()});
    return builder.ReshapeTo(builder.Add(Dense{}, {rows, weights, builder.BiasOrZeros(nullptr, weights)}), result);
  }
  return builder.ReshapeTo(
      builder.Add(MatMul{}, {AsMatrices(builder, a, left, batch), AsMatrices(builder, b, right, batch)}), result);
}

Built FourierTransform(ModelBuilder& builder, const Built& signal, int64_t axis, int64_t length, int64_t bins) {
  KILN_ASSIGN_OR_RETURN(Shape shape, ShapeOf(signal));
  if (length < 1 || length > Fft::kMaxLength)
    return Invalid("a transform's length must be from 1 to %d, not %d", Fft::kMaxLength, length);
  const Built fitted = CropOrPad(builder, signal, axis, length);
  const Permutation order = MoveAxis(std::ssize(shape), axis, std::ssize(shape) - 2);
  const Built rows = builder.ReshapeTo(builder.Transposed(fitted, order), {-1, length, shape.back()});
  shape[axis] = bins;
  shape.back() = 2;
  return builder.Transposed(builder.ReshapeTo(builder.Add(Fft{bins}, {rows}), Permute(shape, order)), Inverse(order));
}

// Hillis and Steele's scan: the sums are added to themselves shifted by 1, 2, 4 and so on, in log2(size) steps.
Built CumulativeSum(ModelBuilder& builder, Value* x, int64_t axis, bool exclusive, bool reverse) {
  const int64_t size = x->shape()[axis];
  const auto delayed = [&](const Built& value, int64_t distance) {
    Pad zeros{Shape(x->shape().size()), Shape(x->shape().size())};
    (reverse ? zeros.after : zeros.before)[axis] = distance;
    return SliceAxis(builder, builder.Add(zeros, {value}), axis, reverse ? distance : 0, size);
  };
  Built sums = exclusive ? delayed(x, 1) : x;
  for (int64_t distance = 1; distance < size; distance *= 2)
    sums = builder.Arithmetic(kAdd, sums, delayed(sums, distance));
  return sums;
}

Built LogSoftmax(ModelBuilder& builder, const Built& value, int64_t axis) {
  const Built shifted = builder.Arithmetic(kSub, value, builder.Add(Reduce{Reduce::Kind::kMax, {axis}}, {value}));
  const auto sum = [&](const Built& terms) { return builder.Add(Reduce{Reduce::Kind::kSum, {axis}}, {terms}); };
  // The exponentials sum to 1 + t, in which a tiny t would be lost to rounding. So the terms that equal 1 are counted
  // apart, and log1p(t) is computed as asinh((t + t / (1 + t)) / 2).
  const Built terms = builder.Apply(Unary::Kind::kExp, shifted);
  const Built ones = builder.Apply(Unary::Kind::kFloor, terms);
  const Built ties = builder.Arithmetic(kSub, sum(ones), builder.Scalar(1));
  const Built t = builder.Arithmetic(kAdd, sum(builder.Arithmetic(kSub, terms, ones)), ties);
  const Built ratio = builder.Arithmetic(kDiv, t, builder.Arithmetic(kAdd, t, builder.Scalar(1)));
  const Built sine = builder.Arithmetic(kMul, builder.Arithmetic(kAdd, t, ratio), builder.Scalar(0.5F));
  return builder.Arithmetic(kSub, shifted, builder.Apply(Unary::Kind::kAsinh, sine));
}

Built Elu(ModelBuilder& builder, const Built& value, float alpha) {
  const Built decay = builder.Apply(Unary::Kind::kExp, builder.Add(Clamp{{.max = 0}}, {value}));
  const Built below =
      builder.Arithmetic(kMul, builder.Arithmetic(kSub, decay, builder.Scalar(1)), builder.Scalar(alpha));
  return builder.Arithmetic(kAdd, builder.Add(Clamp{Range::Relu()}, {value}), below);
}

Built FloorMod(ModelBuilder& builder, const Built& a, const Built& b) {
  const Built zero = builder.ScalarLike(0, a);
  const Built remainder = builder.Arithmetic(kRemainder, a, b);
  const auto negative = [&](const Built& value) {
    return builder.Broadcasting(Compare{Compare::Kind::kLess}, {value, zero});
  };
  const Compare differ{Compare::Kind::kNotEqual};
  const Built wrong_sign = builder.Arithmetic(kMin, builder.Broadcasting(differ, {negative(remainder), negative(b)}),
                                              builder.Broadcasting(differ, {remainder, zero}));
  return builder.Broadcasting(Select{}, {wrong_sign, builder.Arithmetic(kAdd, remainder, b), remainder});
}

Built Iota(ModelBuilder& builder, const Shape& shape, int64_t step) {
  const TensorType type{DType::kInt64, shape};
  KILN_RETURN_IF_ERROR(Validate(type));
  KILN_RETURN_IF_ERROR(builder.ReserveTable(shape));
  Tensor tensor(type);
  int64_t next = 0;
  for (int64_t& element : tensor.mutable_values<int64_t>()) element = step * next++;
  return builder.Constant(tensor);
}

}  // namespace kiln

#include "kiln/ir/ops/movement.h"

#include <algorithm>
#include <array>

namespace kiln {
namespace {

bool InRange(int64_t value, int64_t low, int64_t high) { return value >= low && value <= high; }

}  // namespace

StatusOr<TensorType> Reshape::InferType(Types inputs) const {
  TensorType result = inputs[0].WithShape(shape);
  KILN_RETURN_IF_ERROR(Validate(result));
  if (result.element_count() != inputs[0].element_count()) {
    return Invalid("cannot reshape %s to %s", ToString(inputs[0].shape), ToString(shape));
  }
  return result;
}

StatusOr<TensorType> Transpose::InferType(Types inputs) const {
  if (std::ssize(permutation) != inputs[0].rank() || !IsPermutation(permutation)) {
    return Invalid("the permutation does not list each axis of %s once", ToString(inputs[0].shape));
  }
  return Transposed(inputs[0], permutation);
}

StatusOr<TensorType> Concat::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectAxis(inputs[0], axis));
  TensorType result = inputs[0];
  for (const TensorType& input : inputs.subspan(1)) {
    TensorType expected = inputs[0];
    if (input.rank() == expected.rank()) expected.shape[axis] = input.shape[axis];
    if (input != expected)
      return Invalid("cannot join %s and %s on axis %d", ToString(inputs[0]), ToString(input), axis);
    result.shape[axis] += input.shape[axis];
  }
  return result;
}

void Concat::Evaluate(Tensors inputs, Tensor& result) const {
  const Shape strides = Strides(result.shape());
  int64_t position = 0;
  for (const Tensor& input : inputs) {
    WriteStrided(input, result, strides, position * strides[axis]);
    position += input.shape()[axis];
  }
}

Slice Slice::Reversing(const Shape& input, int64_t axis) {
  Slice slice = Whole(input);
  slice.start[axis] = input[axis] - 1;
  slice.step[axis] = -1;
  return slice;
}

Shape Slice::SourceStrides(const Shape& input) const {
  Shape strides = Strides(input);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (shape[axis] > 1) strides[axis] *= step[axis];
  }
  return strides;
}

StatusOr<TensorType> Slice::InferType(Types inputs) const {
  const Shape& input = inputs[0].shape;
  if (start.size() != input.size() || step.size() != input.size() || shape.size() != input.size()) {
    return Invalid("a slice needs a start, step and size for each axis of %s", ToString(input));
  }
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const int64_t size = input[axis];
    // A single element takes no step, so a window's stride may be longer than the axis.
    const bool bounded = InRange(start[axis], 0, size) && InRange(shape[axis], 0, size) && step[axis] != 0 &&
                         (shape[axis] <= 1 || InRange(step[axis], -size, size));
    const auto inside = [&](int64_t i) { return InRange(start[axis] + i * step[axis], 0, size - 1); };
    if (!bounded || (shape[axis] > 0 && !(inside(0) && inside(shape[axis] - 1)))) {
      return Invalid("%d elements from %d in steps of %d leave axis %d of %s", shape[axis], start[axis], step[axis],
                     axis, ToString(input));
    }
  }
  return inputs[0].WithShape(shape);
}

void Slice::Evaluate(Tensors inputs, Tensor& result) const {
  const Shape& input = inputs[0].shape();
  result = ReadStrided(inputs[0], shape, SourceStrides(input), Offset(start, Strides(input)));
}

StatusOr<TensorType> Pad::InferType(Types inputs) const {
  TensorType result = inputs[0];
  if (std::ssize(before) != result.rank() || std::ssize(after) != result.rank()) {
    return Invalid("padding needs two amounts for each axis of %s", ToString(result.shape));
  }
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    if (!InRange(before[axis], 0, kMaxTensorBytes) || !InRange(after[axis], 0, kMaxTensorBytes)) {
      return Unsupported("pads of %d and %d on axis %d are negative or too large", before[axis], after[axis], axis);
    }
    result.shape[axis] += before[axis] + after[axis];
  }
  return result;
}

void Pad::Evaluate(Tensors inputs, Tensor& result) const {
  const Tensor fill = CastTo(Tensor::Of<float>({}, {value}), result.dtype());
  result = ReadStrided(fill, result.shape(), Shape(before.size(), 0));
  const Shape strides = Strides(result.shape());
  WriteStrided(inputs[0], result, strides, Offset(before, strides));
}

StatusOr<TensorType> Expand::InferType(Types inputs) const {
  if (!std::ranges::equal(inputs[0].shape, shape, [](int64_t from, int64_t to) { return from == to || from == 1; })) {
    return Invalid("cannot expand %s to %s", ToString(inputs[0].shape), ToString(shape));
  }
  return inputs[0].WithShape(shape);
}

void Expand::Evaluate(Tensors inputs, Tensor& result) const {
  result = ReadStrided(inputs[0], shape, BroadcastStrides(inputs[0].shape()));
}

StatusOr<TensorType> Take::InferType(Types inputs) const {
  TensorType result = inputs[0];
  KILN_RETURN_IF_ERROR(ExpectAxis(result, axis));
  KILN_RETURN_IF_ERROR(ExpectIndices(indices, result.shape[axis]));
  result.shape[axis] = std::ssize(indices);
  return result;
}

Status Take::Evaluate(Tensors inputs, Tensor& result) const {
  return Gather{axis}.Evaluate(std::array{inputs[0], Tensor::Of({std::ssize(indices)}, indices)}, result);
}

StatusOr<TensorType> Gather::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectAxis(inputs[0], axis));
  if (inputs[1].dtype != DType::kInt32 && inputs[1].dtype != DType::kInt64)
    return Invalid("indices must be int32 or int64");
  Shape shape = inputs[0].shape;
  shape.insert(shape.erase(shape.begin() + axis), inputs[1].shape.begin(), inputs[1].shape.end());
  return inputs[0].WithShape(shape);
}

Status Gather::Evaluate(Tensors inputs, Tensor& result) const {
  const AxisSplit split = SplitAtAxis(inputs[0].shape(), axis);
  const int64_t run = split.inner * SizeOf(result.dtype());
  const Tensor indices = CastTo(inputs[1], DType::kInt64);
  auto out = result.mutable_bytes().begin();
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (const int64_t index : indices.values<int64_t>()) {
      if (!InRange(index, -split.size, split.size - 1)) {
        return Invalid("index %d is outside an axis of size %d", index, split.size);
      }
      const int64_t row = outer * split.size + (index < 0 ? index + split.size : index);
      out = std::ranges::copy(inputs[0].bytes().subspan(row * run, run), out).out;
    }
  }
  return OkStatus();
}

StatusOr<TensorType> Scatter::InferType(Types inputs) const {
  using enum Binary::Kind;
  const TensorType &table = inputs[0], &targets = inputs[1];
  if (table.rank() != 2 || targets.rank() != 1 || targets.dtype != DType::kInt64 ||
      inputs[2] != table.WithShape({targets.shape[0], table.shape[1]})) {
    return Invalid("cannot write %s to rows %s of %s", ToString(inputs[2]), ToString(targets), ToString(table));
  }
  if (kind != kAdd && kind != kMul && kind != kMin && kind != kMax) return Invalid("a scatter cannot %s", Name(kind));
  return combines ? Binary{kind}.InferType(std::array{table, table}) : table;
}

Status Scatter::Evaluate(Tensors inputs, Tensor& result) const {
  const int64_t rows = result.shape()[0], width = result.shape()[1];
  std::ranges::copy(inputs[0].bytes(), result.mutable_bytes().begin());
  for (int64_t i = 0; i < inputs[1].size(); ++i) {
    const int64_t target = inputs[1].values<int64_t>()[i];
    if (target >= rows) return Invalid("index %d is outside an axis of size %d", target, rows);
    if (target < 0) continue;
    Tensor row = ReadStrided(inputs[2], {width}, {1}, i * width);
    if (combines)
      KILN_RETURN_IF_ERROR(
          Binary{kind}.Evaluate(std::array{ReadStrided(result, {width}, {1}, target * width), row}, row));
    WriteStrided(row, result, {1}, target * width);
  }
  return OkStatus();
}

}  // namespace kiln

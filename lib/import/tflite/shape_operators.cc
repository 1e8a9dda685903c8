// Operators that read, make or rearrange shapes, and those that join and split tensors.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/control.h"
#include "import/tflite/operators.h"
#include "ir/affine.h"

namespace kiln::tflite_import {
namespace {

Value* Vector(ModelBuilder& builder, const Ints& values) {
  return builder.Constant(Tensor::Of({std::ssize(values)}, values));
}

Built ShapeOperator(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* input, node.input());
  return Vector(builder, input->shape());
}

Built Rank(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* input, node.input());
  return builder.Integer(input->type().rank());
}

Built BroadcastShapes(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Shape first, KnownSizes(builder, node.input(0), "first shape"));
  KILN_ASSIGN_OR_RETURN(const Shape second, KnownSizes(builder, node.input(1), "second shape"));
  Shape shape = WithRank(first, second.size());
  const Shape other = WithRank(second, first.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) shape[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != shape[axis]) {
      return Invalid("shapes %s and %s do not broadcast", ToString(first), ToString(second));
    }
  }
  return Vector(builder, shape);
}

template <size_t kValueInput, size_t kShapeInput>
Built Broadcast(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Shape shape, KnownSizes(builder, node.input(kShapeInput), "shape"));
  return BroadcastTo(builder, node.input(kValueInput), shape);
}

Built ZerosLike(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  return BroadcastTo(builder, builder.ScalarLike(0, input), input->shape());
}

Built RangeOperator(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Values inputs, node.all_inputs());
  KILN_ASSIGN_OR_RETURN(const Tensor known, builder.Known(Stack(builder, inputs, 0), "range"));
  if (known.size() != 3) return Invalid("it needs one start, one limit and one step");
  return VisitDType(known.dtype(), [&]<class T>(T) -> Built {
    using Real = std::conditional_t<std::is_integral_v<T>, double, float>;
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, float>;
    const T start = known.values<T>()[0], limit = known.values<T>()[1], step = known.values<T>()[2];
    const Real count = (static_cast<Real>(limit) - static_cast<Real>(start)) / static_cast<Real>(step);
    if (!(count >= 0 && count <= static_cast<Real>(kMaxTensorBytes)))
      return Invalid("the range is endless or too long");
    const Shape shape = {std::llround(std::ceil(count))};
    KILN_RETURN_IF_ERROR(builder.ReserveTable(shape));
    Tensor range(TensorType{known.dtype(), shape});
    T next = start;
    for (T& element : range.mutable_values<T>())
      element = std::exchange(next, static_cast<T>(static_cast<Wrapping>(next) + static_cast<Wrapping>(step)));
    return builder.Constant(range);
  });
}

// A second input that is a vector gives the shape, and otherwise the options do. There, old files write [0] for a
// scalar.
Built ReshapeOperator(TfliteNode& node, ModelBuilder& builder) {
  Shape shape = ToInts(node.options<schema::ReshapeOptions>().shape());
  if (shape == Shape{0}) shape.clear();
  if (Value* operand = node.optional_input(1); operand != nullptr && operand->type().rank() == 1) {
    KILN_ASSIGN_OR_RETURN(shape, KnownSizes(builder, operand, "new shape"));
  }
  return builder.ReshapeTo(node.input(), shape);
}

Built Squeeze(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  return builder.Squeeze(input, ToInts(node.options<schema::SqueezeOptions>().axes()));
}

Built ExpandDims(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, KnownAxis(builder, node.input(1), input->type().rank() + 1));
  Shape shape = input->shape();
  shape.insert(shape.begin() + axis, 1);
  return builder.ReshapeTo(input, shape);
}

Built TransposeOperator(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Permutation permutation, KnownSizes(builder, node.input(1), "permutation"));
  for (int64_t& axis : permutation) {
    KILN_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, std::ssize(permutation)));
  }
  return builder.Transposed(node.input(), permutation);
}

Built TileOperator(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Ints repeats, KnownSizes(builder, node.input(1), "list of repeats"));
  return Tile(builder, node.input(), repeats);
}

// The parts of a join in the result's encoding, so that joining them only moves bytes.
StatusOr<Values> Parts(const TfliteNode& node, ModelBuilder& builder) {
  KILN_RETURN_IF_ERROR(node.input().status());
  Values parts;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(), Encoded(builder, node.input(i), node.outputs[0]));
  }
  return parts;
}

// list[:i], a row, list[i + 1:]
Built ReplaceRow(TfliteNode& node, ModelBuilder& builder) {
  const auto& slices = node.model.list_slices;
  Status refusal = Unsupported("the size of a part must be known when compiling, but depends on the model's inputs");
  if (node.inputs.size() != 3 || !slices.contains(node.inputs[0]) || slices.contains(node.inputs[1]) ||
      !slices.contains(node.inputs[2]))
    return refusal;
  const ModelScope::ListSlice &before = slices.at(node.inputs[0]), &after = slices.at(node.inputs[2]);
  KILN_ASSIGN_OR_RETURN(Value* row, node.input(1));
  Shape row_shape = before.list->shape();
  row_shape[0] = 1;
  Affine next = AffineOf(before.bounds);
  ++next.offset;
  const auto& options = node.options<schema::ConcatenationOptions>();
  if (!before.is_before || after.is_before || before.list != after.list || AffineOf(after.bounds) != next ||
      row->shape() != row_shape || options.axis() != 0) {
    return refusal;
  }
  return Activate(builder, WithRow(builder, before.list, SliceAxis(builder, before.bounds, 0, 0, 1), row),
                  options.activation());
}

Built Concatenation(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::ConcatenationOptions>();
  if (std::ranges::any_of(node.inputs, [&](const Value* part) { return node.model.list_slices.contains(part); }))
    return ReplaceRow(node, builder);
  KILN_ASSIGN_OR_RETURN(Values parts, Parts(node, builder));
  if (parts[0]->shape().empty()) return Stack(builder, parts, 0);
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(options.axis(), parts[0]->type().rank()));
  // A loop that fills a list joins empty slices at its two ends.
  const auto empty = [](const Value* part) { return part->type().element_count() == 0; };
  if (!std::ranges::all_of(parts, empty)) std::erase_if(parts, empty);
  return Activate(builder, builder.Add(Concat{axis}, parts), options.activation());
}

Built Pack(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Values parts, Parts(node, builder));
  KILN_ASSIGN_OR_RETURN(const int64_t axis,
                        ResolveAxis(node.options<schema::PackOptions>().axis(), parts[0]->type().rank() + 1));
  return Stack(builder, parts, axis);
}

StatusOr<Values> SplitInto(ModelBuilder& builder, Value* value, int64_t axis, const Ints& sizes) {
  Values parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(), SliceAxis(builder, value, axis, start, size));
    start += size;
  }
  if (start == value->shape()[axis]) return parts;
  return Invalid("its %d parts add up to %d, which is not the size of axis %d of %s", sizes.size(), start, axis,
                 ToString(value->shape()));
}

StatusOr<Values> Split(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input(1));
  KILN_ASSIGN_OR_RETURN(const int64_t axis, KnownAxis(builder, node.input(0), input->type().rank()));
  const int64_t count = std::max<int64_t>(std::ssize(node.outputs), 1);
  return SplitInto(builder, input, axis, Ints(count, input->shape()[axis] / count));
}

// One size may be -1, for whatever is left.
StatusOr<Values> SplitBySizes(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Ints sizes, KnownSizes(builder, node.input(1), "list of sizes"));
  KILN_ASSIGN_OR_RETURN(const int64_t axis, KnownAxis(builder, node.input(2), input->type().rank()));
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = input->shape()[axis] - std::accumulate(sizes.begin(), sizes.end(), int64_t{1});
  }
  return SplitInto(builder, input, axis, sizes);
}

StatusOr<Values> Unpack(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis,
                        ResolveAxis(node.options<schema::UnpackOptions>().axis(), input->type().rank()));
  KILN_ASSIGN_OR_RETURN(Values parts, SplitInto(builder, input, axis, Ints(node.outputs.size(), 1)));
  for (Value*& part : parts) {
    KILN_ASSIGN_OR_RETURN(part, builder.Squeeze(part, {axis}));
  }
  return parts;
}

template <bool kToSpace>
Built DepthAndSpace(TfliteNode& node, ModelBuilder& builder) {
  const Built map = ToNchw(builder, OfRank(node.input(), 4, "input"));
  if (!kToSpace)
    return ToNhwc(builder, SpaceToDepth(builder, map, node.options<schema::SpaceToDepthOptions>().block()));
  const int64_t block = node.options<schema::DepthToSpaceOptions>().block();
  return ToNhwc(builder, DepthToSpace(builder, map, block, block, true));
}

// What SPACE_TO_BATCH_ND and its inverse share. The axes after the batch are cut into blocks, and each position within
// a block becomes a batch of its own. The margin is padded on the way there and cropped on the way back.
struct BatchBlocks {
  Ints sizes;
  Pad margin;
  /// From [batch, blocks along y, block y, blocks along x, block x, rest] to [block y, block x, batch, ...].
  Permutation to_batch;
};

StatusOr<BatchBlocks> ReadBatchBlocks(const TfliteNode& node, ModelBuilder& builder, int64_t rank) {
  KILN_ASSIGN_OR_RETURN(const Ints sizes, KnownSizes(builder, node.input(1), "block shape"));
  KILN_ASSIGN_OR_RETURN(const Ints margins, KnownSizes(builder, node.input(2), "list of paddings or crops"));
  const int64_t count = std::ssize(sizes);
  if (count == 0 || count >= rank || std::ssize(margins) != 2 * count || std::ranges::min(sizes) < 1 ||
      std::ranges::min(margins) < 0) {
    return Invalid("blocks of %s and their paddings or crops do not fit an input of rank %d", ToString(sizes), rank);
  }
  BatchBlocks blocks{sizes, {Ints(rank), Ints(rank)}};
  for (int64_t i = 0; i < count; ++i) {
    blocks.margin.before[i + 1] = margins[2 * i];
    blocks.margin.after[i + 1] = margins[2 * i + 1];
    blocks.to_batch.push_back(2 * i + 2);
  }
  for (int64_t axis = 0; axis < rank + count; ++axis) {
    if (axis == 0 || axis % 2 == 1 || axis > 2 * count) blocks.to_batch.push_back(axis);
  }
  return blocks;
}

Built SpaceToBatch(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const BatchBlocks blocks, ReadBatchBlocks(node, builder, input->type().rank()));
  KILN_ASSIGN_OR_RETURN(Value* padded, builder.Add(blocks.margin, {input}));
  Shape result = padded->shape();
  for (size_t i = 0; i < blocks.sizes.size(); ++i) result[i + 1] /= blocks.sizes[i];
  Shape apart = blocks.sizes;
  apart.insert(apart.end(), result.begin(), result.end());
  result[0] = -1;
  const Built cut = builder.ReshapeTo(padded, Permute(apart, Inverse(blocks.to_batch)));
  return builder.ReshapeTo(builder.Transposed(cut, blocks.to_batch), result);
}

Built BatchToSpace(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const BatchBlocks blocks, ReadBatchBlocks(node, builder, input->type().rank()));
  Shape joined = input->shape();
  joined[0] = -1;
  Shape apart = blocks.sizes;
  apart.insert(apart.end(), joined.begin(), joined.end());
  for (size_t i = 0; i < blocks.sizes.size(); ++i) joined[i + 1] *= blocks.sizes[i];
  const Built moved = builder.Transposed(builder.ReshapeTo(input, apart), Inverse(blocks.to_batch));
  KILN_ASSIGN_OR_RETURN(Value* whole, builder.ReshapeTo(moved, joined));
  Slice crop = Slice::Whole(whole->shape());
  crop.start = blocks.margin.before;
  for (size_t axis = 0; axis < joined.size(); ++axis) crop.shape[axis] -= crop.start[axis] + blocks.margin.after[axis];
  return builder.Add(crop, {whole});
}

}  // namespace

OperatorRows ShapeOperators() {
  using enum schema::BuiltinOperator;
  return {
      {BATCH_TO_SPACE_ND, BatchToSpace},
      {BROADCAST_ARGS, BroadcastShapes},
      {BROADCAST_TO, Broadcast<0, 1>},
      {CONCATENATION, Concatenation},
      {DEPTH_TO_SPACE, DepthAndSpace<true>},
      {EXPAND_DIMS, ExpandDims},
      {FILL, Broadcast<1, 0>},
      {PACK, Pack},
      {RANGE, RangeOperator},
      {RANK, Rank},
      {RESHAPE, ReshapeOperator},
      {SHAPE, ShapeOperator},
      {SPACE_TO_BATCH_ND, SpaceToBatch},
      {SPACE_TO_DEPTH, DepthAndSpace<false>},
      {SPLIT, Split},
      {SPLIT_V, SplitBySizes},
      {SQUEEZE, Squeeze},
      {TILE, TileOperator},
      {TRANSPOSE, TransposeOperator},
      {UNPACK, Unpack},
      {ZEROS_LIKE, ZerosLike},
  };
}

}  // namespace kiln::tflite_import

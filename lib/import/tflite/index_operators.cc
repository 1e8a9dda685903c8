// Operators that pick or place elements by their positions: pads, slices and gathers.
#include <algorithm>
#include <bit>

#include "import/control.h"
#include "import/lengths/lengths.h"
#include "import/tflite/operators.h"
#include "ir/affine.h"

namespace kiln::tflite_import {
namespace {

StatusOr<Pad> ReadPadding(const TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Ints amounts, KnownSizes(builder, node.input(1), "padding"));
  Pad pad;
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? pad.before : pad.after).push_back(amounts[i]);
  return pad;
}

Built PadOperator(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Pad pad, ReadPadding(node, builder));
  if (node.optional_input(2) == nullptr) return builder.Add(pad, {input});
  KILN_ASSIGN_OR_RETURN(Value* fill, builder.ReshapeTo(node.input(2), {}));
  if (fill->constant() != nullptr && fill->type().Real().dtype == DType::kFloat32) {
    pad.value = Dequantize(*fill->constant()).values<float>()[0];
    return builder.Add(pad, {input});
  }
  // The op's own value is a constant float, which cannot hold every integer.
  const Built inside = BroadcastTo(builder, builder.Cast(builder.Scalar(1), DType::kBool), input->shape());
  return builder.Broadcasting(Select{}, {builder.Add(pad, {inside}), builder.Add(pad, {input}), fill});
}

Built MirrorPad(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Pad pad, ReadPadding(node, builder));
  const Border border = node.options<schema::MirrorPadOptions>().symmetric() ? Border::kSymmetric : Border::kReflect;
  return PadFromInside(builder, node.input(), pad.before, pad.after, border);
}

constexpr std::string_view kKnownBounds = "The bounds must be known when compiling.";

// Each element of a vector of `count` integers, or nothing where only the run knows it. Empty for any other value.
std::vector<std::optional<int64_t>> PartlyKnown(const Value* vector, int64_t count) {
  std::vector<std::optional<int64_t>> numbers;
  for (int64_t i = 0; vector->shape() == Shape{count} && i < count; ++i) {
    const Affine number = AffineOf(vector, i);
    numbers.push_back(number.base == nullptr ? std::optional(number.offset) : std::nullopt);
  }
  return numbers;
}

// TensorFlow sets a row of a list by joining list[:i], the row and list[i + 1:]. Null if this is neither of the slices.
Built ListSlice(TfliteNode& node, ModelBuilder& builder) {
  Value* list = node.inputs[0];
  const int64_t rank = list->type().rank();
  const auto starts = PartlyKnown(node.inputs[1], rank), sizes = PartlyKnown(node.inputs[2], rank);
  if (starts.empty() || sizes.empty()) return nullptr;
  for (int64_t axis = 1; axis < rank; ++axis) {
    if (starts[axis] != 0 || (sizes[axis] != -1 && sizes[axis] != list->shape()[axis])) return nullptr;
  }
  const bool is_before = starts[0] == 0 && !sizes[0];
  if (!is_before && (starts[0] || sizes[0] != -1)) return nullptr;
  KILN_ASSIGN_OR_RETURN(Value* rows, builder.Placeholder(list->type()));
  node.model.list_slices[rows] = {list, node.inputs[is_before ? 2 : 1], is_before};
  return rows;
}

// A slice whose size is known and whose start is computed at run time.
Built DynamicSlice(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* rows, ListSlice(node, builder));
  if (rows != nullptr) return rows;
  Built result = node.inputs[0];
  const Shape& shape = node.inputs[0]->shape();
  KILN_ASSIGN_OR_RETURN(const Ints sizes, KnownSizes(builder, node.input(2), "size"));
  const auto starts = PartlyKnown(node.inputs[1], std::ssize(shape));
  if (starts.size() != shape.size() || sizes.size() != shape.size())
    return Invalid("its starts and sizes do not fit shape %s", ToString(shape));
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (const std::optional<int64_t> start = starts[axis]) {
      result = SliceAxis(builder, result, axis, *start,
                         sizes[axis] == -1 && *start >= 0 ? shape[axis] - *start : sizes[axis]);
      continue;
    }
    if (sizes[axis] < 0) return Unsupported("its size must be known when compiling, but depends on the model's inputs");
    const Built first = builder.Cast(SliceAxis(builder, node.input(1), 0, axis, 1), DType::kInt64);
    result = builder.Add(Gather{axis}, {result, sizes[axis] == 1 ? first
                                                                 : builder.Arithmetic(Binary::Kind::kAdd, first,
                                                                                      Iota(builder, {sizes[axis]}))});
  }
  return result;
}

Built SliceOperator(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  for (const size_t index : {1, 2}) {
    KILN_RETURN_IF_ERROR(node.input(index).status());
  }
  if (!builder.Known(node.input(1), "").ok() || !builder.Known(node.input(2), "").ok())
    return DynamicSlice(node, builder);
  Slice slice = Slice::Whole(input->shape());
  KILN_ASSIGN_OR_RETURN(slice.start, KnownSizes(builder, node.input(1), "start"));
  KILN_ASSIGN_OR_RETURN(slice.shape, KnownSizes(builder, node.input(2), "size"));
  for (size_t axis = 0; axis < std::min({slice.start.size(), slice.shape.size(), slice.step.size()}); ++axis) {
    if (slice.shape[axis] == -1) slice.shape[axis] = input->shape()[axis] - slice.start[axis];
  }
  return builder.Add(slice, {input});
}

// As KnownSizes, but entries whose bit is in `optional` need not be known. Those are 0, and get their bit in `unknown`.
StatusOr<Ints> PartlyKnownSizes(ModelBuilder& builder, const Built& value, uint32_t optional, std::string_view role,
                                uint32_t& unknown) {
  StatusOr<Ints> all = KnownSizes(builder, value, role);
  if (!absl::IsUnimplemented(all.status()) || (*value)->type().element_count() >= 32) return all;
  Ints sizes;
  for (const std::optional<int64_t> size : PartlyKnown(*value, (*value)->type().element_count())) {
    if (!size) unknown |= 1U << sizes.size();
    sizes.push_back(std::clamp<int64_t>(size.value_or(0), INT32_MIN, INT32_MAX));
  }
  return sizes.empty() || (unknown & ~optional) != 0 ? all : sizes;
}

// NumPy's subscript. Entry i is a range, unless bit i of a mask makes it "...", a new axis or a single index.
Built StridedSlice(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::StridedSliceOptions>();
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Ints steps, KnownSizes(builder, node.input(3), "step"));
  uint32_t moving = 0, moving_ends = 0;  // Single indices may be left to the run, as in x[i].
  KILN_ASSIGN_OR_RETURN(const Ints begins,
                        PartlyKnownSizes(builder, node.input(1), options.shrink_mask(), "start", moving));
  KILN_ASSIGN_OR_RETURN(const Ints ends,
                        PartlyKnownSizes(builder, node.input(2), options.shrink_mask(), "end", moving_ends));
  const Shape& shape = input->shape();
  const auto mismatch = [&] { return Invalid("its starts, ends and steps do not fit shape %s", ToString(shape)); };
  if (begins.size() >= 32 || ends.size() != begins.size() || steps.size() != begins.size()) return mismatch();
  const uint32_t entries = (1U << begins.size()) - 1;
  const uint32_t ellipses = options.ellipsis_mask() & entries;
  const int64_t unlisted = std::ssize(shape) - std::popcount(entries & ~(ellipses | options.new_axis_mask()));
  if (unlisted < 0 || std::popcount(ellipses) > 1) return mismatch();

  Slice slice = Slice::Whole(shape);
  Value* picked = input;
  Shape result;
  int64_t axis = 0;
  for (size_t i = 0; i < begins.size(); ++i) {
    const auto in = [&](uint32_t mask) { return (mask >> i & 1) != 0; };
    if (in(ellipses)) {
      result.insert(result.end(), shape.begin() + axis, shape.begin() + axis + unlisted);
      axis += unlisted;
    } else if (in(options.new_axis_mask())) {
      result.push_back(1);
    } else if (in(moving) && !in(options.begin_mask())) {
      const Built index = SliceAxis(builder, node.input(1), 0, static_cast<int64_t>(i), 1);
      KILN_ASSIGN_OR_RETURN(picked, builder.Add(Gather{axis}, {picked, index}));
      slice.shape[axis++] = 1;
    } else if (in(options.shrink_mask())) {
      slice.start[axis] = in(options.begin_mask()) ? 0 : begins[i] + (begins[i] < 0 ? shape[axis] : 0);
      slice.shape[axis++] = 1;
    } else {
      const int64_t far = steps[i] > 0 ? shape[axis] + 1 : -shape[axis] - 1;
      const int64_t begin = in(options.begin_mask()) ? -far : begins[i];
      const int64_t end = in(options.end_mask()) ? far : ends[i] + (options.end_is_length() ? begins[i] : 0);
      KILN_RETURN_IF_ERROR(SetPythonRange(slice, shape, axis, begin, end, steps[i]));
      result.push_back(slice.shape[axis++]);
    }
  }
  result.insert(result.end(), shape.begin() + axis, shape.end());
  return builder.ReshapeTo(builder.Add(slice, {picked}), result);
}

Built Reverse(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Ints listed, KnownSizes(builder, node.input(1), "list of axes"));
  KILN_ASSIGN_OR_RETURN(const std::set<int64_t> axes, ResolveAxes(listed, input->type().rank()));
  Slice slice = Slice::Whole(input->shape());
  for (const int64_t axis : axes) KILN_RETURN_IF_ERROR(SetPythonRange(slice, input->shape(), axis, -1, INT32_MIN, -1));
  return builder.Add(slice, {input});
}

// The update is gathered to the operand's size with clamped indices, and selected where no index was clamped.
Built UpdateSlice(TfliteNode& node, ModelBuilder& builder) {
  using enum Binary::Kind;
  KILN_ASSIGN_OR_RETURN(Value* operand, node.input());
  KILN_ASSIGN_OR_RETURN(Value* update, OfRank(node.input(1), operand->type().rank(), "update"));
  const Built starts = builder.Cast(OfRank(node.input(2), 1, "start"), DType::kInt64);
  const auto within = [&](const Built& index, int64_t last) {
    const Built raised = builder.Arithmetic(kMax, index, builder.ScalarLike(0, index));
    return builder.Arithmetic(kMin, raised, builder.ScalarLike(static_cast<double>(last), index));
  };
  if (update->type().element_count() == 0) return operand;
  if (Shape row = operand->shape(); !row.empty() && std::exchange(row[0], 1) > 1 && row == update->shape())
    return WithRow(builder, operand, within(SliceAxis(builder, starts, 0, 0, 1), operand->shape()[0] - 1), update);
  Built covered = builder.Cast(builder.Scalar(1), DType::kBool);
  for (int64_t axis = 0; axis < operand->type().rank(); ++axis) {
    const int64_t size = operand->shape()[axis], part = update->shape()[axis];
    if (part > size) return Invalid("the update is larger than the operand along axis %d", axis);
    if (part == size) continue;
    const Built start = within(SliceAxis(builder, starts, 0, axis, 1), size - part);
    const Built positions = builder.Arithmetic(kSub, Iota(builder, {size}), start);
    const Built nearest = within(positions, part - 1);
    if (part > 1) {
      KILN_ASSIGN_OR_RETURN(update, builder.Add(Gather{axis}, {update, nearest}));
    }
    const Shape along = AlongAxis(operand->type().rank(), axis, size);
    const Built inside = builder.Add(Compare{Compare::Kind::kEqual}, {positions, nearest});
    covered = builder.Arithmetic(kMin, covered, builder.ReshapeTo(inside, along));
  }
  return builder.Broadcasting(Select{}, {covered, update, operand});
}

// The IR's gather takes only int32 and int64.
Built Indices(ModelBuilder& builder, const Built& indices) {
  return indices.ok() && (*indices)->type().dtype == DType::kInt16 ? builder.Cast(indices, DType::kInt32) : indices;
}

Built GatherOperator(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::GatherOptions>();
  KILN_ASSIGN_OR_RETURN(Value* data, node.input());
  KILN_ASSIGN_OR_RETURN(Value* indices, Indices(builder, node.input(1)));
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(options.axis(), data->type().rank()));
  const int64_t batch_axes = options.batch_axes() + (options.batch_axes() < 0 ? indices->type().rank() : 0);
  if (batch_axes == 0) return builder.Add(Gather{axis}, {data, indices});

  Shape shape = data->shape();
  const Shape& picks = indices->shape();
  if (batch_axes < 0 || batch_axes > std::min<int64_t>(axis, std::ssize(picks)) ||
      !std::equal(shape.begin(), shape.begin() + batch_axes, picks.begin())) {
    return Invalid("%s and indices %s do not share %d batch axes", ToString(shape), ToString(picks), batch_axes);
  }
  // With the axis moved next to the batch, each index is a tuple of one.
  const int64_t batches = ElementCount(std::span(shape).first(batch_axes));
  const AxisSplit split = SplitAtAxis(shape, axis);
  const Built tables =
      builder.Transposed(builder.ReshapeTo(data, {batches, -1, split.size, split.inner}), {0, 2, 1, 3});
  const Built picked = GatherNd(builder, tables, builder.ReshapeTo(indices, {batches, -1, 1}), 1);
  shape.insert(shape.erase(shape.begin() + axis), picks.begin() + batch_axes, picks.end());
  return builder.ReshapeTo(builder.Transposed(picked, {0, 2, 1, 3}), shape);
}

Built GatherNdOperator(TfliteNode& node, ModelBuilder& builder) {
  return GatherNd(builder, node.input(0), node.input(1), 0);
}

// The updates are added to zeros.
Built ScatterNd(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* indices, node.input(0));
  KILN_ASSIGN_OR_RETURN(const Shape shape, KnownSizes(builder, node.input(2), "shape"));
  KILN_RETURN_IF_ERROR(Validate({DType::kBool, shape}));
  if (indices->shape().empty() || indices->shape().back() > std::ssize(shape) || ElementCount(shape) == 0)
    return Invalid("indices %s do not fit shape %s", ToString(indices->shape()), ToString(shape));
  const Shape addressed(shape.begin(), shape.begin() + indices->shape().back());
  const int64_t rows = ElementCount(addressed), width = ElementCount(shape) / rows;
  const Built zeros = BroadcastTo(builder, builder.ScalarLike(0, node.input(1)), {rows, width});
  const Built targets = builder.ReshapeTo(GatherNd(builder, Iota(builder, addressed), indices, 0), {-1});
  const Built updates = builder.ReshapeTo(node.input(1), {-1, width});
  return builder.ReshapeTo(builder.Add(Scatter{.combines = true}, {zeros, targets, updates}), shape);
}

Built WhereTrue(TfliteNode& node, ModelBuilder& builder) {
  return builder.Transposed(CoordinatesOfTrue(builder, node.input()), {1, 0});
}

Built EmbeddingLookup(TfliteNode& node, ModelBuilder& builder) {
  return builder.Add(Gather{0}, {Weights(builder, node.input(1), node.outputs[0].dtype), node.input(0)});
}

Built OneHot(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* indices, builder.Cast(node.input(), DType::kInt64));
  KILN_ASSIGN_OR_RETURN(const int64_t depth, KnownSize(builder, node.input(1), "depth"));
  const int64_t rank = indices->type().rank() + 1;
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(node.options<schema::OneHotOptions>().axis(), rank));
  const Shape along = AlongAxis(rank, axis, depth);
  const Built hot =
      builder.Broadcasting(Compare{Compare::Kind::kEqual},
                           {Stack(builder, {indices}, axis), builder.ReshapeTo(Iota(builder, {depth}), along)});
  return builder.Broadcasting(Select{}, {hot, node.input(2), node.input(3)});
}

}  // namespace

OperatorRows IndexOperators() {
  using enum schema::BuiltinOperator;
  return {
      {DYNAMIC_UPDATE_SLICE, UpdateSlice},
      {EMBEDDING_LOOKUP, EmbeddingLookup},
      {GATHER, GatherOperator},
      {GATHER_ND, GatherNdOperator},
      {MIRROR_PAD, MirrorPad},
      {ONE_HOT, OneHot},
      {PAD, PadOperator},
      {PADV2, PadOperator},
      {REVERSE_V2, Reverse},
      {SCATTER_ND, ScatterNd},
      {SLICE, SliceOperator, kKnownBounds},
      {STRIDED_SLICE, StridedSlice, kKnownBounds},
      {WHERE, WhereTrue},
  };
}

}  // namespace kiln::tflite_import

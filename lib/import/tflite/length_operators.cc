// Operators on tensors and sizes whose lengths depend on the data (import/lengths/lengths.h).
#include <algorithm>

#include "import/lengths/lengths.h"
#include "import/tflite/operators.h"

namespace kiln::tflite_import {
namespace {

Built OpenShape(TfliteNode& node, ModelBuilder& builder) { return LengthsOf(builder, node.inputs[0]); }

Built OpenReshape(TfliteNode& node, ModelBuilder& builder) {
  const Shape stated = ToInts(node.options<schema::ReshapeOptions>().shape());
  Value* operand = node.optional_input(1);
  if (operand == nullptr || operand->type().rank() != 1)
    operand = builder.Constant(Tensor::Of({std::ssize(stated)}, stated));
  KILN_ASSIGN_OR_RETURN(const Values sizes, SizesIn(builder, operand, "new shape"));
  return ReshapeToSizes(builder, node.inputs[0], sizes);
}

template <size_t kValueInput, size_t kShapeInput>
Built OpenBroadcast(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Values sizes, SizesIn(builder, node.input(kShapeInput), "shape"));
  return BroadcastToSizes(builder, node.input(kValueInput), sizes);
}

Built OpenZerosLike(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Values sizes, SizesIn(builder, OpenShape(node, builder), "shape"));
  return BroadcastToSizes(builder, builder.ScalarLike(0, node.input()), sizes);
}

Built OpenRange(TfliteNode& node, ModelBuilder& builder) {
  return RangeToSize(builder, node.input(0), node.input(1), node.input(2));
}

Built OpenPad(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Values amounts, SizesIn(builder, node.input(1), "padding"));
  KILN_ASSIGN_OR_RETURN(Value* fill,
                        node.optional_input(2) != nullptr ? builder.ReshapeTo(node.input(2), {}) : nullptr);
  Values before, after;
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? before : after).push_back(amounts[i]);
  return PadBySizes(builder, node.inputs[0], before, after, fill);
}

Built OpenSizedSlice(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Values starts, SizesIn(builder, node.input(1), "start"));
  KILN_ASSIGN_OR_RETURN(const Values sizes, SizesIn(builder, node.input(2), "size"));
  Value* value = node.inputs[0];
  if (starts.size() != value->shape().size() || sizes.size() != starts.size())
    return Invalid("its starts and sizes do not fit shape %s", ToString(value->shape()));
  for (int64_t axis = 0; axis < std::ssize(starts); ++axis) {
    KILN_ASSIGN_OR_RETURN(Value* end, KnownLength(sizes[axis]) == -1
                                          ? LengthOf(builder, value, axis)
                                          : Expr(builder, starts[axis]) + Expr(builder, sizes[axis]));
    KILN_ASSIGN_OR_RETURN(value, SliceToSizes(builder, value, axis, starts[axis], end));
  }
  return value;
}

// It takes the plain ranges, and leaves the rest to the ordinary operator, with whole axes in their places.
Built OpenStridedSlice(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::StridedSliceOptions>();
  KILN_ASSIGN_OR_RETURN(Values begins, SizesIn(builder, node.input(1), "start"));
  KILN_ASSIGN_OR_RETURN(Values ends, SizesIn(builder, node.input(2), "end"));
  KILN_ASSIGN_OR_RETURN(const Ints steps, KnownSizes(builder, node.input(3), "step"));
  if (ends.size() != begins.size() || steps.size() != begins.size())
    return Invalid("its starts, ends and steps differ in length");
  TfliteNode rest = node;
  Value*& value = rest.inputs[0];
  int64_t axis = 0;
  for (size_t i = 0; i < begins.size() && !options.end_is_length(); ++i) {
    const auto in = [&](uint32_t mask) { return (mask >> i & 1) != 0; };
    if (in(options.ellipsis_mask())) break;
    if (in(options.new_axis_mask())) continue;
    if (steps[i] == 1 && !in(options.shrink_mask())) {
      Value *first = builder.Integer(0), *last = builder.Integer(kMaxTensorBytes);
      KILN_ASSIGN_OR_RETURN(value, SliceToSizes(builder, value, axis, in(options.begin_mask()) ? first : begins[i],
                                                in(options.end_mask()) ? last : ends[i]));
      std::tie(begins[i], ends[i]) = std::pair(first, last);
    }
    ++axis;
  }
  KILN_ASSIGN_OR_RETURN(rest.inputs[1], Stack(builder, begins, 0));
  KILN_ASSIGN_OR_RETURN(rest.inputs[2], Stack(builder, ends, 0));
  return std::get<OneResult>(FindOperator(schema::BuiltinOperator::STRIDED_SLICE, "")->import)(rest, builder);
}

// An operator that has a form for open lengths. Input `data` is a tensor, unless that is negative, and the rest are
// sizes.
struct OpenOperator {
  schema::BuiltinOperator code;
  OneResult import;
  int data = 0;
};

// Null if there is none.
const OpenOperator* FindOpenOperator(schema::BuiltinOperator code) {
  using enum schema::BuiltinOperator;
  static constexpr OpenOperator kOpenOperators[] = {
      {BROADCAST_TO, OpenBroadcast<0, 1>},
      {FILL, OpenBroadcast<1, 0>, 1},
      {PAD, OpenPad},
      {PADV2, OpenPad},
      {RANGE, OpenRange, -1},
      {RESHAPE, OpenReshape},
      {SHAPE, OpenShape},
      {SLICE, OpenSizedSlice},
      {STRIDED_SLICE, OpenStridedSlice},
      {ZEROS_LIKE, OpenZerosLike},
  };
  const OpenOperator* found = std::ranges::find(kOpenOperators, code, &OpenOperator::code);
  return found != std::end(kOpenOperators) ? found : nullptr;
}

bool IsElementwise(schema::BuiltinOperator code) {
  static const OperatorRows kMath = MathOperators();
  return std::ranges::count(kMath, code, &OperatorRow::code) > 0;
}

// These take open tensors as they are: their decompositions never bake a dimension into a constant, so the builder
// tracks the lengths. The same holds for the elementwise operators.
bool FollowsLengths(schema::BuiltinOperator code) {
  using enum schema::BuiltinOperator;
  constexpr schema::BuiltinOperator kFollowLengths[] = {ARG_MAX,
                                                        ARG_MIN,
                                                        CONCATENATION,
                                                        CONV_2D,
                                                        DEPTHWISE_CONV_2D,
                                                        EXPAND_DIMS,
                                                        FULLY_CONNECTED,
                                                        GATHER,
                                                        GATHER_ND,
                                                        MEAN,
                                                        NON_MAX_SUPPRESSION_V4,
                                                        NON_MAX_SUPPRESSION_V5,
                                                        ONE_HOT,
                                                        PACK,
                                                        RANK,
                                                        REDUCE_ALL,
                                                        REDUCE_ANY,
                                                        REDUCE_MAX,
                                                        REDUCE_MIN,
                                                        REDUCE_PROD,
                                                        SCATTER_ND,
                                                        SOFTMAX,
                                                        SPLIT,
                                                        SPLIT_V,
                                                        SQUEEZE,
                                                        SUM,
                                                        TILE,
                                                        TOPK_V2,
                                                        TRANSPOSE,
                                                        UNPACK,
                                                        WHERE};
  return std::ranges::count(kFollowLengths, code) > 0 || IsElementwise(code);
}

}  // namespace

StatusOr<Values> ApplyWithLengths(const OperatorRow& row, TfliteNode& node, ModelBuilder& builder) {
  const OpenOperator* open = FindOpenOperator(row.code);
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Value* input = node.inputs[i];
    if (open != nullptr && (i == open->data ? builder.IsOpen(input) : builder.sizes().Follows(input))) {
      KILN_RETURN_IF_ERROR(node.input().status());
      return Apply({row.code, open->import}, node, builder);
    }
    if (builder.IsOpen(input) && !FollowsLengths(row.code))
      return Unsupported("the length of input %d depends on the data, and this operator cannot take that", i);
  }
  builder.is_in_elementwise_node = IsElementwise(row.code);
  const StatusOr<Values> results = Apply(row, node, builder);
  builder.is_in_elementwise_node = false;
  return results;
}

}  // namespace kiln::tflite_import

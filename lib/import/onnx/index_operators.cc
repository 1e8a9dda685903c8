// Operators that choose elements by their positions.
#include "import/lengths/lengths.h"
#include "import/onnx/element_types.h"
#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

Built GatherOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(input, 0));
  return builder.Add(Gather{axis}, {input, node.input(1)});
}

Built GatherElementsOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(input, 0));
  return GatherElements(builder, input, node.input(1), axis);
}

Built GatherNdOperator(OnnxNode& node, ModelBuilder& builder) {
  return GatherNd(builder, node.input(0), node.input(1), node.Int("batch_dims", 0));
}

// Sees the data as `rows` rows, and puts row i of the updates into row targets[i]. If two go to one row, the later
// wins.
Built ScatterRows(OnnxNode& node, ModelBuilder& builder, int64_t rows, const Built& targets) {
  KILN_ASSIGN_OR_RETURN(Value* data, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* list, builder.ReshapeTo(targets, {-1}));
  const int64_t count = list->shape()[0];
  const int64_t width = data->type().element_count() / std::max<int64_t>(rows, 1);
  const std::string reduction = node.String("reduction", "none");
  const Built table = builder.ReshapeTo(data, {rows, width});
  KILN_ASSIGN_OR_RETURN(Value* updates, builder.ReshapeTo(node.input(2), {builder.IsOpen(list) ? -1 : count, width}));
  if (count == 0) return data;

  if (reduction == "none" && list->constant() != nullptr && !builder.IsOpen(data)) {  // A move, which any target has.
    KILN_RETURN_IF_ERROR(builder.ReserveTable({rows}));
    Take take{0, Sequence(0, rows)};
    for (int64_t i = 0; i < count; ++i) take.indices[list->constant()->values<int64_t>()[i]] = rows + i;
    return builder.ReshapeTo(builder.Add(std::move(take), {builder.Add(Concat{0}, {table, updates})}), data->shape());
  }

  constexpr std::pair<std::string_view, Scatter> kReductions[] = {
      {"none", {}}, {"add", {true, kAdd}}, {"mul", {true, kMul}}, {"min", {true, kMin}}, {"max", {true, kMax}}};
  for (const auto& [name, scatter] : kReductions) {
    if (name == reduction) return builder.ReshapeTo(builder.Add(scatter, {table, list, updates}), data->shape());
  }
  return Unsupported("reduction %s is not supported", Quoted(reduction));
}

Built ScatterElements(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* data, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(data, 0));
  return ScatterRows(node, builder, data->type().element_count(),
                     ElementOffsets(builder, node.input(0), node.input(1), axis));
}

Built ScatterNd(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* data, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* indices, node.input(1));
  if (indices->shape().empty() || indices->shape().back() > data->type().rank()) {
    return Invalid("indices %s do not fit data %s", ToString(indices->shape()), ToString(data->shape()));
  }
  const Shape addressed(data->shape().begin(), data->shape().begin() + indices->shape().back());
  Built rows = Iota(builder, addressed);
  if (const OpenAxis* open = builder.OpenAxisOf(data); open != nullptr && open->axis < std::ssize(addressed))
    rows = WithLength(builder, rows, open->axis, open->length);
  return ScatterRows(node, builder, ElementCount(addressed), GatherNd(builder, rows, indices, 0));
}

Built OneHot(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* indices, builder.Cast(node.input(0), DType::kInt64));
  KILN_ASSIGN_OR_RETURN(const Ints depth,
                        builder.KnownInts(builder.Cast(builder.ReshapeTo(node.input(1), {}), DType::kInt64), "depth"));
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(node.Int("axis", -1), indices->type().rank() + 1));
  Shape shape = indices->shape();
  shape.insert(shape.begin() + axis, 1);
  const Expr column = Expr(builder, indices).Reshaped(shape);
  const Expr positions(builder, Iota(builder, AlongAxis(std::ssize(shape), axis, depth[0])));
  Expr hot = Equal(column, positions);
  if (node.opset() >= 11) hot = Max(hot, Equal(column, positions - depth[0]));
  const Expr values = Expr(builder, node.input(2)).Reshaped({2});
  return Where(hot, values.Part(0, 1, 1), values.Part(0, 0, 1));
}

// For each element of the last two axes, its column less its row.
Built Diagonals(ModelBuilder& builder, const Value* matrices) {
  KILN_RETURN_IF_ERROR(ExpectAxis(matrices->type(), 1));
  return builder.Arithmetic(kSub, Iota(builder, {matrices->shape().back()}),
                            Iota(builder, {matrices->shape().end()[-2], 1}));
}

Built EyeLike(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* input, node.input());
  KILN_RETURN_IF_ERROR(ExpectRank(input->type(), 2, "input"));
  const std::optional<int64_t> type = node.Take<int64_t>("dtype");
  KILN_ASSIGN_OR_RETURN(const DType dtype, type ? ReadDType(*type) : RealType(input));
  const Expr k(builder, builder.Constant(Vector(Ints{node.Int("k", 0)})));
  return Equal({builder, Diagonals(builder, input)}, k).As(dtype);
}

Built Trilu(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  const Expr k = node.optional_input(1) != nullptr ? Expr(builder, node.input(1)).Reshaped({}) : 0;
  const Expr diagonals(builder, Diagonals(builder, input));
  return Where(node.Flag("upper", true) ? diagonals < k : k < diagonals, 0, {builder, input});
}

Built ReverseSequence(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 1));
  const int64_t batch = node.Int("batch_axis", 1), time = node.Int("time_axis", 0);
  if (std::min(batch, time) != 0 || std::max(batch, time) != 1)
    return Invalid("batch_axis and time_axis must be 0 and 1");
  const Shape& shape = input->shape();
  const Expr lengths = Expr(builder, node.input(1)).Reshaped(AlongAxis(2, batch, shape[batch]));
  const Expr steps(builder, Iota(builder, AlongAxis(2, time, shape[time])));
  const Expr mirrored = lengths - 1 - steps;
  // Each pair of a batch and a time step is a row. Only the shape of this Iota is used.
  const Built rows =
      ElementOffsets(builder, Iota(builder, {shape[0], shape[1]}), Where(steps < lengths, mirrored, steps), time);
  return Expr(builder, input).Reshaped({shape[0] * shape[1], -1}).At(rows).Reshaped(shape);
}

Built NonZero(OnnxNode& node, ModelBuilder& builder) { return CoordinatesOfTrue(builder, node.input()); }

Built Compress(OnnxNode& node, ModelBuilder& builder) {
  const std::optional<int64_t> given = node.Take<int64_t>("axis");
  KILN_ASSIGN_OR_RETURN(Value* input, given ? node.input() : builder.ReshapeTo(node.input(), {-1}));
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(given.value_or(0), input->type().rank()));
  return builder.Add(Gather{axis}, {input, PositionsOfTrue(builder, node.input(1))});
}

constexpr std::string_view kScatterLimits = "No mean.";

}  // namespace

OperatorTable IndexOperators() {
  return {
      {"Compress", Compress},
      {"EyeLike", EyeLike},
      {"Gather", GatherOperator},
      {"GatherElements", GatherElementsOperator},
      {"GatherND", GatherNdOperator},
      {"NonZero", NonZero},
      {"OneHot", OneHot},
      {"ReverseSequence", ReverseSequence},
      {"Scatter", ScatterElements, kScatterLimits},
      {"ScatterElements", ScatterElements, kScatterLimits},
      {"ScatterND", ScatterNd, kScatterLimits},
      {"Trilu", Trilu},
  };
}

}  // namespace kiln::onnx_import

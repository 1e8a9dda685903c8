// Operators on tensors and sizes whose lengths depend on the data (import/lengths/lengths.h).
#include <algorithm>

#include "import/lengths/lengths.h"
#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

StatusOr<Values> SizesMovedToInput(OnnxNode& node, ModelBuilder& builder, const std::string& name, int64_t since,
                                   size_t index) {
  if (node.opset() >= since) return SizesIn(builder, node.input(index), "input " + Quoted(name));
  return SizesIn(builder, builder.Constant(Vector(node.List(name))), name);
}

Built OpenShape(OnnxNode& node, ModelBuilder& builder) {
  Value* input = node.optional_input(0);
  const int64_t rank = input->type().rank();
  Slice slice = Slice::Whole({rank});
  KILN_RETURN_IF_ERROR(SetPythonRange(slice, {rank}, 0, node.Int("start", 0), node.Int("end", rank), 1));
  return builder.Add(slice, {LengthsOf(builder, input)});
}

Built OpenSize(OnnxNode& node, ModelBuilder& builder) {
  return Expr(builder, LengthsOf(builder, node.optional_input(0)))
      .Then(Reduce{Reduce::Kind::kProduct, {0}})
      .Reshaped({});
}

Built OpenReshape(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Values sizes, SizesIn(builder, node.input(1), "new shape"));
  const bool copies_zeros = !node.Flag("allowzero");
  for (int64_t axis = 0; copies_zeros && axis < std::min<int64_t>(std::ssize(sizes), input->type().rank()); ++axis) {
    if (KnownLength(sizes[axis]) == 0) sizes[axis] = *LengthOf(builder, input, axis);
  }
  return ReshapeToSizes(builder, input, sizes);
}

Built OpenExpand(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Values sizes, SizesIn(builder, node.input(1), "shape"));
  return BroadcastToSizes(builder, node.input(), sizes);
}

Built OpenConstantOfShape(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Values sizes, SizesIn(builder, node.input(), "shape"));
  return BroadcastToSizes(builder, node.ImportAs("ConstantOfShape", {builder.Constant(Vector(Ints()))}), sizes);
}

Built OpenRange(OnnxNode& node, ModelBuilder& builder) {
  return RangeToSize(builder, node.input(0), node.input(1), node.input(2));
}

Built OpenSlice(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* value, node.input());
  KILN_ASSIGN_OR_RETURN(const Values starts, SizesMovedToInput(node, builder, "starts", 10, 1));
  KILN_ASSIGN_OR_RETURN(const Values ends, SizesMovedToInput(node, builder, "ends", 10, 2));
  KILN_ASSIGN_OR_RETURN(Ints axes, node.IntsMovedToInput("axes", 10, 3));
  KILN_ASSIGN_OR_RETURN(Ints steps, node.IntsMovedToInput("steps", 10, 4));
  if (axes.empty()) axes = Sequence(0, std::ssize(starts));
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    return Invalid("starts, ends, axes and steps differ in length");
  const auto one = [&](int64_t number) { return builder.Constant(Vector(Ints{number})); };
  for (size_t i = 0; i < axes.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(axes[i], value->type().rank()));
    KILN_ASSIGN_OR_RETURN(
        value, steps[i] == 1 ? SliceToSizes(builder, value, axis, starts[i], ends[i])
                             : BuildOperator(builder, "Slice", {value, starts[i], ends[i], one(axis), one(steps[i])}));
  }
  return value;
}

Built OpenPad(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Values pads, SizesMovedToInput(node, builder, "pads", 11, 1));
  KILN_ASSIGN_OR_RETURN(Value* fill, node.ScalarMovedToInput("value", 11, 2));
  if (node.String("mode", "constant") != "constant" || node.optional_input(3) != nullptr)
    return Unsupported("where a length depends on the data, it must pad with a constant, and list no axes");
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  return PadBySizes(builder, input, {pads.begin(), middle}, {middle, pads.end()}, fill);
}

// An operator that has a form for open lengths. Its inputs from `first_size` on are sizes, and the others are tensors.
struct OpenOperator {
  std::string_view name;
  Built (*import)(OnnxNode& node, ModelBuilder& builder);
  size_t first_size = 1;
};
constexpr OpenOperator kOpenOperators[] = {
    {"ConstantOfShape", OpenConstantOfShape, 0},
    {"Expand", OpenExpand},
    {"Pad", OpenPad},
    {"Range", OpenRange, 0},
    {"Reshape", OpenReshape},
    {"Shape", OpenShape},
    {"Size", OpenSize},
    {"Slice", OpenSlice},
};

// These take open tensors as they are: their decompositions never bake a dimension into a constant, so the builder
// tracks the lengths. The same holds for the elementwise operators.
constexpr std::string_view kFollowLengths[] = {"ArgMax",
                                               "ArgMin",
                                               "AveragePool",
                                               "BatchNormalization",
                                               "Compress",
                                               "Concat",
                                               "Conv",
                                               "ConvTranspose",
                                               "CumSum",
                                               "DequantizeLinear",
                                               "Flatten",
                                               "Gather",
                                               "GatherElements",
                                               "GatherND",
                                               "Gemm",
                                               "GlobalAveragePool",
                                               "GlobalMaxPool",
                                               "Identity",
                                               "LayerNormalization",
                                               "MatMul",
                                               "MaxPool",
                                               "NonMaxSuppression",
                                               "NonZero",
                                               "OneHot",
                                               "QuantizeLinear",
                                               "Resize",
                                               "RoiAlign",
                                               "Scatter",
                                               "ScatterElements",
                                               "ScatterND",
                                               "Split",
                                               "Squeeze",
                                               "Tile",
                                               "TopK",
                                               "Transpose",
                                               "Unsqueeze"};

bool IsElementwise(std::string_view name) {
  static const OperatorTable kMath = MathOperators(), kActivations = ActivationOperators();
  const auto lists = [&](const OperatorTable& table) { return std::ranges::count(table, name, &Operator::name) > 0; };
  return lists(kMath) || lists(kActivations);
}

bool FollowsLengths(std::string_view name) {
  return name.starts_with("Reduce") || std::ranges::count(kFollowLengths, name) > 0 || IsElementwise(name);
}

}  // namespace

Built ImportWithLengths(const Operator& entry, OnnxNode& node, ModelBuilder& builder) {
  const OpenOperator* open = std::ranges::find(kOpenOperators, entry.name, &OpenOperator::name);
  for (size_t i = 0; i < node.input_count(); ++i) {
    const Value* input = node.optional_input(i);
    if (open != std::end(kOpenOperators) &&
        (i < open->first_size ? builder.IsOpen(input) : builder.sizes().Follows(input)))
      return node.input().ok() ? open->import(node, builder) : node.input();
    if (builder.IsOpen(input) && !FollowsLengths(entry.name))
      return Unsupported("the length of input %d depends on the data, and this operator cannot take that", i);
  }
  builder.is_in_elementwise_node = IsElementwise(entry.name) && node.input_count() > 1;  // Hardmax has a table.
  const Built result = entry.import(node, builder);
  builder.is_in_elementwise_node = false;
  return result;
}

}  // namespace kiln::onnx_import

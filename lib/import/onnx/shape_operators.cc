// Constants, shape arithmetic and data movement.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

// An index that may count from the end, clamped to [low, high].
int64_t ClampIndex(int64_t index, int64_t size, int64_t low, int64_t high) {
  return std::min(std::max(index < 0 ? index + size : index, low), high);
}

Built ConstantOperator(OnnxNode& node, ModelBuilder& builder) {
  if (const auto tensor = node.Take<Tensor>("value")) return builder.Constant(*tensor);
  if (const auto tensor = node.Take<Tensor>("sparse_value")) return builder.Constant(*tensor);
  if (const auto number = node.Take<float>("value_float")) return builder.Scalar(*number);
  if (const auto number = node.Take<int64_t>("value_int")) return builder.Integer(*number);
  if (const auto list = node.Take<std::vector<float>>("value_floats")) return builder.Constant(Vector(*list));
  if (const auto list = node.Take<Ints>("value_ints")) return builder.Constant(Vector(*list));
  KILN_RETURN_IF_ERROR(node.CheckAllTaken());
  return Invalid("it has no value");
}

Built ConstantOfShape(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Shape shape, builder.KnownInts(node.input(), "shape"));
  const std::optional<Tensor> value = node.Take<Tensor>("value");
  return BroadcastTo(builder, builder.ReshapeTo(value ? builder.Constant(*value) : builder.Scalar(0), {}), shape);
}

Built RangeOperator(OnnxNode& node, ModelBuilder& builder) {
  std::vector<Tensor> given;
  for (size_t i = 0; i < 3; ++i) {
    KILN_ASSIGN_OR_RETURN(const Tensor number,
                          builder.Known(builder.ReshapeTo(node.input(i), {}), "start, limit or step"));
    given.push_back(Dequantize(number));
  }
  node.Ignore("stash_type");
  const auto number = [&](size_t i) {
    return VisitDType(given[i].dtype(), [&]<class T>(T) { return static_cast<long double>(given[i].values<T>()[0]); });
  };
  const long double count = std::ceil((number(1) - number(0)) / number(2));
  if (number(2) == 0 || !(count <= kMaxTensorBytes)) return Invalid("the range is endless or too long");
  const Built steps = builder.Cast(Iota(builder, {count > 0 ? static_cast<int64_t>(count) : 0}), given[0].dtype());
  return builder.Arithmetic(Binary::Kind::kAdd, builder.Constant(given[0]),
                            builder.Arithmetic(Binary::Kind::kMul, steps, builder.Constant(given[2])));
}

Built Identity(OnnxNode& node, ModelBuilder&) { return node.input(); }

Built Dropout(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  node.Ignore("ratio");
  node.Ignore("seed");
  const Value* training = node.optional_input(2);
  if (training != nullptr &&
      (training->constant() == nullptr || RealValues(*training->constant()) != std::vector{0.0F})) {
    return Unsupported("it may be in training mode; export the model for inference");
  }
  if (node.wants(1)) {
    const Built kept = builder.Cast(builder.Scalar(1), node.opset() < 10 ? RealType(input) : DType::kBool);
    KILN_RETURN_IF_ERROR(node.SetOutput(1, BroadcastTo(builder, kept, input->shape())));
  }
  return input;
}

Built Size(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* input, node.input());
  return builder.Integer(input->type().element_count());
}

Built ShapeOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* input, node.input());
  const int64_t rank = input->type().rank();
  const int64_t start = ClampIndex(node.Int("start", 0), rank, 0, rank);
  const int64_t end = ClampIndex(node.Int("end", rank), rank, start, rank);
  return builder.Constant(Vector(Ints(input->shape().begin() + start, input->shape().begin() + end)));
}

Built ReshapeOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Shape shape, builder.KnownInts(node.input(1), "new shape"));
  if (!node.Flag("allowzero")) {
    for (size_t axis = 0; axis < std::min(shape.size(), input->shape().size()); ++axis) {
      if (shape[axis] == 0) shape[axis] = input->shape()[axis];
    }
  }
  return builder.ReshapeTo(input, shape);
}

Built Flatten(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  int64_t axis = node.Int("axis", 1);
  if (axis != input->type().rank()) {
    KILN_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, input->type().rank()));
  }
  const std::span shape(input->shape());
  return builder.ReshapeTo(input, {ElementCount(shape.first(axis)), ElementCount(shape.subspan(axis))});
}

Built Squeeze(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Ints axes, node.IntsMovedToInput("axes", 13, 1));
  return builder.Squeeze(input, axes);
}

Built Unsqueeze(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Ints axes, node.IntsMovedToInput("axes", 13, 1));
  KILN_ASSIGN_OR_RETURN(const std::set<int64_t> resolved, ResolveAxes(axes, input->type().rank() + std::ssize(axes)));
  if (resolved.size() != axes.size()) return Invalid("an axis is listed twice");
  Shape shape = input->shape();
  for (const int64_t axis : resolved) shape.insert(shape.begin() + axis, 1);
  return builder.ReshapeTo(input, shape);
}

Built TransposeOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  Ints reversed = Sequence(0, input->type().rank());
  std::ranges::reverse(reversed);
  return builder.Transposed(input, node.List("perm", reversed));
}

Built ConcatOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(std::vector<Value*> inputs, node.inputs());
  const std::optional<int64_t> given = node.Take<int64_t>("axis");
  if (!given) return Invalid("it has no axis");
  // Exporters write an empty part with any shape.
  const auto empty = [](const Value* part) { return part->type().element_count() == 0; };
  if (!std::ranges::all_of(inputs, empty)) std::erase_if(inputs, empty);
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(*given, inputs[0]->type().rank()));
  return builder.Add(Concat{axis}, inputs);
}

Built Split(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(input, 0));
  KILN_ASSIGN_OR_RETURN(Ints sizes, node.IntsMovedToInput("split", 13, 1));
  const auto count = static_cast<int64_t>(node.output_count());
  const int64_t total = input->shape()[axis];
  if (sizes.empty()) {
    const int64_t each = CeilDiv(total, count);
    for (int64_t i = 0; i < count; ++i) sizes.push_back(std::clamp<int64_t>(total - i * each, 0, each));
  }
  if (node.Int("num_outputs", count) != count || std::ssize(sizes) != count ||
      !std::ranges::all_of(sizes, [&](int64_t size) { return size >= 0 && size <= total; }) ||
      std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) != total) {
    return Invalid("the sizes do not split an axis of size %d into %d outputs", total, count);
  }
  int64_t start = sizes[0];
  for (int64_t i = 1; i < count; start += sizes[i++]) {
    KILN_RETURN_IF_ERROR(node.SetOutput(i, SliceAxis(builder, input, axis, start, sizes[i])));
  }
  return SliceAxis(builder, input, axis, 0, sizes[0]);
}

Built SliceOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Ints starts, node.IntsMovedToInput("starts", 10, 1));
  KILN_ASSIGN_OR_RETURN(const Ints ends, node.IntsMovedToInput("ends", 10, 2));
  KILN_ASSIGN_OR_RETURN(Ints axes, node.IntsMovedToInput("axes", 10, 3));
  KILN_ASSIGN_OR_RETURN(Ints steps, node.IntsMovedToInput("steps", 10, 4));
  if (axes.empty()) axes = Sequence(0, std::ssize(starts));
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    return Invalid("starts, ends, axes and steps differ in length");
  }

  Slice slice = Slice::Whole(input->shape());
  for (size_t i = 0; i < axes.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(axes[i], input->type().rank()));
    // Unlike Python, ONNX starts at the first element when stepping backwards from before it.
    const int64_t start = std::max(starts[i], -input->shape()[axis]);
    KILN_RETURN_IF_ERROR(SetPythonRange(slice, input->shape(), axis, start, ends[i], steps[i]));
  }
  return builder.Add(slice, {input});
}

// `fill` is a scalar, or null for zero.
Built PadWith(ModelBuilder& builder, Value* input, const Pad& pad, Value* fill) {
  if (fill == nullptr) return builder.Add(pad, {input});
  if (fill->constant() != nullptr) {
    const float value = RealValues(*fill->constant())[0];
    constexpr float kExactIntegers = 1 << 24;
    if (RealType(input) == DType::kFloat32 || (!IsFloat(input) && std::abs(value) < kExactIntegers))
      return builder.Add(Pad{pad.before, pad.after, value}, {input});
  }
  const Expr inside(builder, BroadcastTo(builder, builder.Cast(builder.Scalar(1), DType::kBool), input->shape()));
  return Where(inside.Then(pad), Expr(builder, input).Then(pad), {builder, fill});
}

Built PadOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Ints pads, node.IntsMovedToInput("pads", 11, 1));
  KILN_ASSIGN_OR_RETURN(Value* fill, node.ScalarMovedToInput("value", 11, 2));
  KILN_ASSIGN_OR_RETURN(Ints axes, node.IntsMovedToInput("axes", 18, 3));
  const int64_t rank = input->type().rank();
  if (axes.empty()) axes = Sequence(0, rank);
  if (pads.size() != 2 * axes.size()) return Invalid("%d pads do not fit %d axes", pads.size(), axes.size());

  Pad pad{Ints(rank), Ints(rank)};
  Slice crop = Slice::Whole(input->shape());
  for (size_t i = 0; i < axes.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(axes[i], rank));
    const int64_t before = pads[i], after = pads[axes.size() + i], size = input->shape()[axis];
    if (std::min(before, after) < -size)
      return Invalid("pads of %d and %d crop more than an axis of size %d", before, after, size);
    pad.before[axis] = std::max<int64_t>(before, 0);
    pad.after[axis] = std::max<int64_t>(after, 0);
    crop.start[axis] = pad.before[axis] - before;
    crop.shape[axis] = size - crop.start[axis] - (pad.after[axis] - after);
  }
  if (crop.shape != input->shape()) {
    KILN_ASSIGN_OR_RETURN(input, builder.Add(crop, {input}));
  }

  const std::string mode = node.String("mode", "constant");
  if (mode == "constant") return PadWith(builder, input, pad, fill);
  if (mode != "edge" && mode != "reflect" && mode != "wrap") return Invalid("mode %s is unknown", Quoted(mode));
  return PadFromInside(builder, input, pad.before, pad.after,
                       mode == "edge"   ? Border::kEdge
                       : mode == "wrap" ? Border::kWrap
                                        : Border::kReflect);
}

Built ExpandOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Shape shape, builder.KnownInts(node.input(1), "shape"));
  return BroadcastTo(builder, node.input(), shape);
}

Built TileOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Ints repeats, builder.KnownInts(node.input(1), "repeats"));
  return Tile(builder, node.input(), repeats);
}

Built DepthToSpaceOperator(OnnxNode& node, ModelBuilder& builder) {
  const int64_t block = node.Int("blocksize", 0);
  const std::string mode = node.String("mode", "DCR");
  if (mode != "DCR" && mode != "CRD") return Invalid("mode %s is unknown", Quoted(mode));
  return DepthToSpace(builder, node.input(), block, block, mode == "DCR");
}

Built SpaceToDepthOperator(OnnxNode& node, ModelBuilder& builder) {
  if (const std::string mode = node.String("mode", "DCR"); mode != "DCR")
    return Unsupported("mode %s is not supported", Quoted(mode));
  return SpaceToDepth(builder, node.input(), node.Int("blocksize", 0));
}

}  // namespace

OperatorTable ShapeOperators() {
  return {
      {"Concat", ConcatOperator},
      {"Constant", ConstantOperator},
      {"ConstantOfShape", ConstantOfShape},
      {"DepthToSpace", DepthToSpaceOperator},
      {"Dropout", Dropout, "Not in training mode."},
      {"Expand", ExpandOperator},
      {"Flatten", Flatten},
      {"Identity", Identity},
      {"Pad", PadOperator},
      {"Range", RangeOperator},
      {"Reshape", ReshapeOperator},
      {"Shape", ShapeOperator},
      {"Size", Size},
      {"Slice", SliceOperator},
      {"SpaceToDepth", SpaceToDepthOperator, "DCR order only."},
      {"Split", Split},
      {"Squeeze", Squeeze},
      {"Tile", TileOperator},
      {"Transpose", TransposeOperator},
      {"Unsqueeze", Unsqueeze},
  };
}

}  // namespace kiln::onnx_import

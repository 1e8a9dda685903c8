// Constants, shape arithmetic and data movement.
#include <algorithm>
#include <numeric>

#include "import/onnx/node.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using Ints = std::vector<int64_t>;

Ints FirstAxes(size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// An index that may count from the end, clamped to [low, high].
int64_t ClampIndex(int64_t index, int64_t size, int64_t low, int64_t high) {
  return std::min(std::max(index < 0 ? index + size : index, low), high);
}

template <class T>
Tensor Vector(const std::vector<T>& values) {
  return Tensor::Of<T>({std::ssize(values)}, values);
}

Built ConstantOperator(OnnxNode& node, ModelBuilder& builder) {
  if (const auto tensor = node.Take<Tensor>("value")) return builder.Constant(*tensor);
  if (const auto number = node.Take<float>("value_float")) return builder.Scalar(*number);
  if (const auto number = node.Take<int64_t>("value_int")) return builder.Constant(Tensor::Of<int64_t>({}, {*number}));
  if (const auto list = node.Take<std::vector<float>>("value_floats")) return builder.Constant(Vector(*list));
  if (const auto list = node.Take<Ints>("value_ints")) return builder.Constant(Vector(*list));
  KILN_RETURN_IF_ERROR(node.CheckAllTaken());
  return Invalid("it has no value");
}

Built Identity(OnnxNode& node, ModelBuilder&) { return node.input(); }

Built Dropout(OnnxNode& node, ModelBuilder&) {
  node.Ignore("ratio");
  node.Ignore("seed");
  if (node.optional_input(2) != nullptr) return Unsupported("a training_mode input is not supported");
  return node.input();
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
  if (node.Int("allowzero", 0) == 0) {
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
  Ints reversed = FirstAxes(input->shape().size());
  std::ranges::reverse(reversed);
  return builder.Add(Transpose{node.Ints("perm", reversed)}, {input});
}

Built ConcatOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* first, node.input());
  const std::optional<int64_t> given = node.Take<int64_t>("axis");
  if (!given) return Invalid("it has no axis");
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(*given, first->type().rank()));
  std::vector<Value*> inputs(node.input_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(inputs[i], node.input(i));
  }
  return builder.Add(Concat{axis}, inputs);
}

Built GatherOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(node.Int("axis", 0), input->type().rank()));
  return builder.Add(Gather{axis}, {input, node.input(1)});
}

Built SliceOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Ints starts, node.IntsMovedToInput("starts", 10, 1));
  KILN_ASSIGN_OR_RETURN(const Ints ends, node.IntsMovedToInput("ends", 10, 2));
  KILN_ASSIGN_OR_RETURN(Ints axes, node.IntsMovedToInput("axes", 10, 3));
  KILN_ASSIGN_OR_RETURN(Ints steps, node.IntsMovedToInput("steps", 10, 4));
  if (axes.empty()) axes = FirstAxes(starts.size());
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    return Invalid("starts, ends, axes and steps differ in length");
  }

  Slice slice = Slice::Whole(input->shape());
  for (size_t i = 0; i < axes.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(axes[i], input->type().rank()));
    if (steps[i] == 0) return Invalid("a step is zero");
    const int64_t size = input->shape()[axis];
    const int64_t step = std::clamp(steps[i], -size - 1, size + 1);  // Any longer step also takes one element.
    const int64_t last = step > 0 ? size : size - 1;
    const int64_t start = ClampIndex(starts[i], size, 0, last);
    const int64_t end = ClampIndex(ends[i], size, step > 0 ? 0 : -1, last);
    slice.start[axis] = std::max<int64_t>(start, 0);
    slice.step[axis] = step;
    slice.shape[axis] = CeilDiv(std::max<int64_t>(step > 0 ? end - start : start - end, 0), std::abs(step));
  }
  return builder.Add(slice, {input});
}

Built PadOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  if (const std::string mode = node.String("mode", "constant"); mode != "constant") {
    return Unsupported("mode %s is not supported", Quoted(mode));
  }
  KILN_ASSIGN_OR_RETURN(const Ints pads, node.IntsMovedToInput("pads", 11, 1));
  KILN_ASSIGN_OR_RETURN(const float value, node.FloatMovedToInput("value", 11, 2, 0));
  KILN_ASSIGN_OR_RETURN(Ints axes, node.IntsMovedToInput("axes", 18, 3));
  const size_t rank = input->shape().size();
  if (axes.empty()) axes = FirstAxes(rank);
  if (pads.size() != 2 * axes.size()) return Invalid("%d pads do not fit %d axes", pads.size(), axes.size());

  Pad pad{Ints(rank), Ints(rank), value};
  for (size_t i = 0; i < axes.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(axes[i], input->type().rank()));
    pad.before[axis] = pads[i];
    pad.after[axis] = pads[axes.size() + i];
  }
  return builder.Add(pad, {input});
}

}  // namespace

OperatorTable ShapeOperators() {
  return {
      {"Concat", ConcatOperator}, {"Constant", ConstantOperator}, {"Dropout", Dropout},
      {"Flatten", Flatten},       {"Gather", GatherOperator},     {"Identity", Identity},
      {"Pad", PadOperator},       {"Reshape", ReshapeOperator},   {"Shape", ShapeOperator},
      {"Slice", SliceOperator},   {"Squeeze", Squeeze},           {"Transpose", TransposeOperator},
      {"Unsqueeze", Unsqueeze},
  };
}

}  // namespace kiln::onnx_import

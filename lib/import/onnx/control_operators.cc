#include "import/onnx/control_operators.h"

#include <algorithm>

#include "import/control.h"
#include "import/onnx/values.h"
#include "ir/move_axis.h"

namespace kiln::onnx_import {
namespace {

StatusOr<Values> CallBody(const Bodies& bodies, const std::string& name, const Values& inputs) {
  const auto found = bodies.find(name);
  return found != bodies.end() ? found->second(inputs) : Unsupported("it has no %s", name);
}

StatusOr<Values> IfOperator(OnnxNode& node, const Bodies& bodies, ModelBuilder& builder) {
  return BuildIf(
      builder, node.input(), [&] { return CallBody(bodies, "then_branch", {}); },
      [&] { return CallBody(bodies, "else_branch", {}); });
}

// The body's outputs from `first` on are the carried values, and then the rows.
StatusOr<Iteration> AsIteration(const Values& outputs, size_t first, size_t carried) {
  if (outputs.size() < first + carried) return Invalid("its body must give at least %d outputs", first + carried);
  const auto rows = outputs.begin() + static_cast<ptrdiff_t>(first + carried);
  return Iteration{{outputs.begin() + static_cast<ptrdiff_t>(first), rows}, {rows, outputs.end()}};
}

// Inputs in their real types. A dequantised weight is still stored as integers, but the next iteration's value is not.
StatusOr<Values> RealInputs(const OnnxNode& node, ModelBuilder& builder, size_t first, size_t end) {
  Values values;
  for (size_t i = first; i < end; ++i) {
    KILN_ASSIGN_OR_RETURN(Value* input, node.input(i));
    KILN_ASSIGN_OR_RETURN(values.emplace_back(), builder.Cast(input, RealType(input)));
  }
  return values;
}

// ONNX Runtime heeds the body's condition even where the node has none to start with, and exporters count on that.
StatusOr<Values> LoopOperator(OnnxNode& node, const Bodies& bodies, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Values first, RealInputs(node, builder, 2, node.input_count()));
  KILN_ASSIGN_OR_RETURN(Value* yes, builder.Cast(builder.Scalar(1), DType::kBool));
  const auto body = [&](Value* index, const Values& carried) -> StatusOr<Iteration> {
    Values inputs = {index, yes};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    KILN_ASSIGN_OR_RETURN(const Values outputs, CallBody(bodies, "body", inputs));
    KILN_ASSIGN_OR_RETURN(Iteration iteration, AsIteration(outputs, 1, carried.size()));
    iteration.goes_on = outputs[0];
    return iteration;
  };
  return BuildLoop(builder, {first, node.optional_input(0), node.optional_input(1)}, body);
}

// Moves an axis to the front, or with `to_front` false from there.
Built MovedAxis(ModelBuilder& builder, Value* value, int64_t axis, bool to_front) {
  KILN_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, value->type().rank()));
  const Permutation order = MoveAxis(value->type().rank(), axis, 0);
  return builder.Transposed(value, to_front ? order : Inverse(order));
}

Built ReversedIf(ModelBuilder& builder, const Built& value, bool reverses) {
  return value.ok() && reverses ? builder.Add(Slice::Reversing((*value)->shape(), 0), {value}) : value;
}

StatusOr<Values> ScanOperator(OnnxNode& node, const Bodies& bodies, ModelBuilder& builder) {
  if (node.opset() < 9) return Unsupported("the oldest supported opset is 9");
  const int64_t count = node.Int("num_scan_inputs", 0);
  if (count < 1 || std::cmp_greater(count, node.input_count()))
    return Invalid("num_scan_inputs does not fit its inputs");
  const size_t carried = node.input_count() - count;
  const auto list = [&](const std::string& name) {
    Ints entries = node.List(name);
    entries.resize(std::max(node.input_count(), node.output_count()));
    return entries;
  };
  const Ints input_axes = list("scan_input_axes"), input_directions = list("scan_input_directions");
  const Ints output_axes = list("scan_output_axes"), output_directions = list("scan_output_directions");

  KILN_ASSIGN_OR_RETURN(const Values first, RealInputs(node, builder, 0, carried));
  KILN_ASSIGN_OR_RETURN(Values sequences, RealInputs(node, builder, carried, node.input_count()));
  for (size_t i = 0; i < sequences.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(sequences[i], ReversedIf(builder, MovedAxis(builder, sequences[i], input_axes[i], true),
                                                   input_directions[i] != 0));
    if (sequences[i]->shape()[0] != sequences[0]->shape()[0]) return Invalid("its sequences have different lengths");
  }
  const auto step = [&](Value* row, Value* time, Values inputs) -> StatusOr<Iteration> {
    inputs.push_back(row);
    for (Value* other : std::span(sequences).subspan(1)) {
      KILN_ASSIGN_OR_RETURN(inputs.emplace_back(), RowAt(builder, other, 0, time));
    }
    KILN_ASSIGN_OR_RETURN(const Values outputs, CallBody(bodies, "body", inputs));
    return AsIteration(outputs, 0, carried);
  };
  KILN_ASSIGN_OR_RETURN(Values results, BuildScan(builder, sequences[0], false, first, step));
  for (size_t i = 0; carried + i < std::min(results.size(), node.output_count()); ++i) {
    KILN_ASSIGN_OR_RETURN(Value* ordered, ReversedIf(builder, results[carried + i], output_directions[i] != 0));
    KILN_ASSIGN_OR_RETURN(results[carried + i], MovedAxis(builder, ordered, output_axes[i], false));
  }
  return results;
}

constexpr ControlOperator kControlOperators[] = {
    {"If", IfOperator, "Unless the condition is constant, the branches must give the same shapes."},
    {"Loop", LoopOperator,
     "Scan outputs, and shapes that depend on the iteration, need the trip count to be known when compiling."},
    {"Scan", ScanOperator, "From opset 9."},
};

}  // namespace

std::span<const ControlOperator> ControlOperators() { return kControlOperators; }

const ControlOperator* FindControlOperator(std::string_view name) {
  const auto* found = std::ranges::find(kControlOperators, name, &ControlOperator::name);
  return found != std::end(kControlOperators) ? found : nullptr;
}

}  // namespace kiln::onnx_import

// The part of ModelBuilder that makes the graph's inputs, outputs and state.
#include <algorithm>
#include <cmath>

#include "import/lengths/lengths.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

// The declared shape, with its open dimensions taken from the tensor that a run will give.
Shape WithOpenDimensionsFrom(const Shape& known, Shape declared) {
  for (size_t axis = 0; known.size() == declared.size() && axis < known.size(); ++axis) {
    if (declared[axis] < 0) declared[axis] = known[axis];
  }
  return declared;
}

bool IsGivenByCaller(const std::string& input, const ImportOptions& options) {
  return !options.constants.contains(input) && !options.states.contains(input);
}

// The numbers are real values, so a quantised input rounds them.
StatusOr<Tensor> FilledWith(std::vector<double> numbers, const TensorType& type) {
  KILN_RETURN_IF_ERROR(Validate(type));
  if (numbers.size() == 1) numbers.resize(type.element_count(), numbers[0]);
  if (std::ssize(numbers) != type.element_count())
    return BadUsage("it is %s, so --constant needs 1 or %d values, not %d", ToString(type), type.element_count(),
                    numbers.size());
  Tensor stored = CastTo(Tensor::Of(type.shape, numbers), type.Real().dtype);
  if (type.quantization) return Quantize(stored, type);
  const bool is_exact = std::ranges::equal(CastTo(stored, DType::kFloat64).values<double>(), numbers) &&
                        std::ranges::all_of(numbers, [](double x) { return std::abs(x) < 0x1p53; });
  if (!IsFloat(type.dtype) && !is_exact)
    return BadUsage("it is %s, which cannot hold what --constant gives", ToString(type));
  return stored;
}

Status CheckInputNames(const std::vector<DeclaredInput>& inputs, const ImportOptions& options, bool has_only_one) {
  std::vector<std::string> names;
  for (const DeclaredInput& input : inputs) names.push_back(Quoted(input.name));
  const auto exists = [&](const std::string& name) {
    return std::ranges::count(inputs, name, &DeclaredInput::name) > 0;
  };
  for (const auto& [name, shape] : options.input_shapes) {
    if (name.empty() ? has_only_one : exists(name)) continue;
    return Invalid("--input-shape %s must name one of the model's inputs, as in NAME=%s; they are %s",
                   name.empty() ? ToString(shape) : Quoted(name), ToString(shape), Join(names, ", "));
  }
  const auto check = [&](std::string_view option, const std::string& name) {
    if (exists(name)) return OkStatus();
    return BadUsage("--%s %s names no input of the model; they are %s", option, Quoted(name), Join(names, ", "));
  };
  for (const auto& [name, values] : options.constants) KILN_RETURN_IF_ERROR(check("constant", name));
  for (const auto& [name, output] : options.states) {
    KILN_RETURN_IF_ERROR(check("state", name));
    if (options.constants.contains(name))
      return BadUsage("input %s cannot be both --state and --constant", Quoted(name));
  }
  return OkStatus();
}

Status ChangesState(const Value* state, const Value* next) {
  return Invalid("state %s is %s, but its next value is %s; its shape and type must stay the same",
                 Quoted(state->producer().name), ToString(state->type()), ToString(next->type()));
}

std::string NameOfAxis(const DeclaredInput& input, size_t axis) {
  return axis < input.dimension_names.size() ? input.dimension_names[axis] : "";
}

Status CheckDimensionNames(const std::vector<DeclaredInput>& inputs, const ImportOptions& options) {
  std::set<std::string> names;
  for (const DeclaredInput& input : inputs) names.insert(input.dimension_names.begin(), input.dimension_names.end());
  names.erase("");
  for (const auto& [name, size] : options.dimensions) {
    if (names.contains(name)) continue;
    std::vector<std::string> quoted(names.size());
    std::ranges::transform(names, quoted.begin(), Quoted);
    return BadUsage("--dim %s names no dimension of the model's inputs; %s", Quoted(name),
                    names.empty() ? "none has a name, so use --input-shape" : "they are " + Join(quoted, ", "));
  }
  return OkStatus();
}

Status CheckNoneOpen(const std::vector<DeclaredInput>& inputs, const std::vector<Shape>& shapes) {
  std::vector<std::string> places, by_dimension, by_input;
  const auto add = [](std::vector<std::string>& flags, const std::string& flag) {
    if (std::ranges::count(flags, flag) == 0) flags.push_back(flag);
  };
  bool all_are_named = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < shapes[i].size(); ++axis) {
      if (shapes[i][axis] >= 0) continue;
      const std::string name = NameOfAxis(inputs[i], axis);
      places.push_back(Formatted("input %s: dimension %d%s of its shape %s is open", Quoted(inputs[i].name), axis,
                                 name.empty() ? "" : Formatted(" (%s)", Quoted(name)),
                                 ToString(inputs[i].shape.value_or(shapes[i]))));
      all_are_named &= !name.empty();
      add(by_dimension, "--dim " + (name.find(' ') == std::string::npos ? Printable(name) : Quoted(name)) + "=SIZE");
      add(by_input, Formatted("--input-shape %s=D0xD1x...", Printable(inputs[i].name)));
    }
  }
  if (places.empty()) return OkStatus();
  const std::string by_name = Formatted("%s, where SIZE may also be a list or `any`, or ", Join(by_dimension, " "));
  return Invalid("%s; give %s%s", Join(places, "; "), all_are_named ? by_name : "", Join(by_input, " "));
}

}  // namespace

// Dimensions that are still open stay negative. `index` counts the inputs that the caller gives.
StatusOr<Shape> ModelBuilder::ResolveShape(const DeclaredInput& input, bool only_input, size_t index) {
  auto given = options_.input_shapes.find(input.name);
  if (given == options_.input_shapes.end() && only_input) given = options_.input_shapes.find("");
  if (given != options_.input_shapes.end()) {
    if (input.shape && input.shape->size() != given->second.size()) {
      return Invalid("it has rank %d, but --input-shape gives %s", input.shape->size(), ToString(given->second));
    }
    const bool was_fixed =
        input.shape && std::ranges::count_if(*input.shape, [](int64_t size) { return size < 0; }) == 0;
    if (input.shape != given->second) {
      chosen_sizes_.push_back(ToString(given->second) +
                              (was_fixed ? Formatted(" (it was exported for %s)", ToString(*input.shape)) : ""));
    }
    return given->second;
  }

  const bool is_given = IsGivenByCaller(input.name, options_);
  const std::optional<Tensor> known = is_given && options_.known_input ? options_.known_input(index) : std::nullopt;
  if (!input.shape && known) return known->shape();
  if (!input.shape)
    return Invalid("its shape is not stated; set it with --input-shape %s=D0xD1x...", Printable(input.name));
  Shape shape = *input.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto size = options_.dimensions.find(NameOfAxis(input, axis));
    if (size == options_.dimensions.end()) continue;
    shape[axis] = size->second;
    if (options_.on_dimension) options_.on_dimension(size->first, input.name, axis);
  }
  if (const Shape filled = known ? WithOpenDimensionsFrom(known->shape(), shape) : shape; filled != shape)
    chosen_sizes_.push_back(ToString(shape = filled));
  if (const auto values = options_.constants.find(input.name); values != options_.constants.end() && shape == Shape{-1})
    return Shape{std::ssize(values->second)};
  if (!shape.empty() && shape[0] < 0) {
    shape[0] = 1;
    has_assumed_batch_ = true;
    if (options_.on_note) options_.on_note(Formatted("input %s has an open batch size; using 1", Quoted(input.name)));
  }
  return shape;
}

Built ModelBuilder::AddInput(const DeclaredInput& input, const Shape& shape) {
  const TensorType type{input.dtype, shape, input.quantization};
  if (IsGivenByCaller(input.name, options_)) {
    KILN_ASSIGN_OR_RETURN(Value* value, graph_.AddInput(input.name, type));
    given_inputs_.push_back(&value->producer());
    return value;
  }
  KILN_RETURN_IF_ERROR(ReserveTable(shape));
  const auto constant = options_.constants.find(input.name);
  KILN_ASSIGN_OR_RETURN(Tensor values,
                        FilledWith(constant != options_.constants.end() ? constant->second : std::vector{0.0}, type));
  return constant != options_.constants.end() ? Constant(std::move(values)) : AddState(input.name, std::move(values));
}

StatusOr<Values> ModelBuilder::AddInputs(const std::vector<DeclaredInput>& inputs) {
  const auto is_given = [&](const DeclaredInput& input) { return IsGivenByCaller(input.name, options_); };
  const bool has_only_one = std::ranges::count_if(inputs, is_given) == 1;
  KILN_RETURN_IF_ERROR(CheckInputNames(inputs, options_, has_only_one));
  KILN_RETURN_IF_ERROR(CheckDimensionNames(inputs, options_));
  for (const auto& [name, size] : options_.dimensions)
    chosen_sizes_.push_back(Formatted("%s=%d", Printable(name), size));
  std::vector<Shape> shapes;
  for (size_t given = 0; const DeclaredInput& input : inputs) {
    KILN_ASSIGN_OR_RETURN(
        shapes.emplace_back(),
        WithContext(ResolveShape(input, has_only_one && is_given(input), given), "input " + Quoted(input.name)));
    given += is_given(input) ? 1 : 0;
  }
  KILN_RETURN_IF_ERROR(CheckNoneOpen(inputs, shapes));
  Values values;
  for (const DeclaredInput& input : inputs) {
    Built value = WithContext(AddInput(input, shapes[values.size()]), "input " + Quoted(input.name));
    KILN_ASSIGN_OR_RETURN(values.emplace_back(), std::move(value));
  }
  return values;
}

Status ModelBuilder::AddOutput(const std::string& name, Value* value, bool kept) {
  const OpenAxis* open = OpenAxisOf(value);
  if (open == nullptr) return graph_.AddOutputLike({.name = name, .kept = kept}, value);
  BeginNode(name);
  const int64_t stored = value->shape()[open->axis];
  const int64_t capacity = std::min(sizes_.BoundsOf(open->length).value_or(SizeBounds{0, stored}).most, stored);
  KILN_RETURN_IF_ERROR(graph_.AddOutputLike({.name = name, .kept = kept}, Filled(*this, value, open->axis, capacity)));
  open_outputs_.emplace_back(graph_.outputs().back(), *open);
  return OkStatus();
}

// Adds an output for the length of each open output. Those with one length share it, and it is named after the first.
Status ModelBuilder::AddCounts() {
  std::map<const Value*, std::string> counts;
  for (const auto& [output, open] : open_outputs_) {
    Output marks = *NodeRef<Output>(*output);
    std::string& name = counts[open.length];
    if (name.empty()) {
      name = output->name + "_count";
      while (std::ranges::count(graph_.outputs(), name, &Node::name) > 0) name += '_';
      BeginNode(name);
      const Built count = Expr(*this, open.length).As(DType::kInt32).Reshaped({1});
      KILN_RETURN_IF_ERROR(graph_.AddOutputLike({.name = name, .kept = marks.kept}, count));
    }
    marks.count = name;
    marks.counted_axis = open.axis;
    graph_.SetOp(*output, marks);
    Note(
        Formatted("output %s has a length that depends on the data; axis %d has room for %d, and output %s says how "
                  "many are used",
                  Quoted(output->name), open.axis, output->input()->shape()[open.axis], Quoted(name)));
  }
  return OkStatus();
}

Built ModelBuilder::AddState(std::string name, Tensor initial) {
  KILN_ASSIGN_OR_RETURN(Value* current, graph_.AddInput(std::move(name), initial.type()));
  states_.push_back({std::move(initial), current});
  return current;
}

Status ModelBuilder::SetNextState(Value* state, const Built& next) {
  KILN_ASSIGN_OR_RETURN(Value* given, next);
  const TensorType& type = state->type();
  if (IsOpen(given))
    return Unsupported("state %s would have a length that depends on the data", Quoted(state->producer().name));
  if (given->type().Real().dtype != type.Real().dtype || given->type().element_count() != type.element_count())
    return ChangesState(state, given);
  const Built shaped = ReshapeTo(given, type.shape);
  KILN_ASSIGN_OR_RETURN(std::ranges::find(states_, state, &PendingState::current)->next, StoredAs(shaped, type));
  return OkStatus();
}

std::vector<std::string> ModelBuilder::StateOutputs() const {
  std::vector<std::string> names;
  for (const auto& [input, output] : options_.states) names.push_back(output);
  return names;
}

Status ModelBuilder::SetNamedState(const std::string& output, Value* next) {
  for (const PendingState& state : states_) {
    const auto named = options_.states.find(state.current->producer().name);
    if (named == options_.states.end() || named->second != output || state.next != nullptr) continue;
    Shape before = state.current->shape(), after = next->shape();
    std::erase(before, 1);
    std::erase(after, 1);
    if (before != after) return ChangesState(state.current, next);
    KILN_RETURN_IF_ERROR(SetNextState(state.current, next));
  }
  return OkStatus();
}

Built ModelBuilder::Placeholder(const TensorType& type) {
  KILN_ASSIGN_OR_RETURN(Value* value, graph_.AddInput(node_name_, type));
  placeholders_.push_back(&value->producer());
  return value;
}

StatusOr<WantedTensors> ModelBuilder::Wanted(std::vector<std::string> own,
                                             const std::function<bool(const std::string&)>& exists) const {
  const std::vector<std::string> states = StateOutputs();
  for (const auto& [option, names] :
       {std::pair("output", options_.outputs), {"state", states}, {"keep", options_.kept}}) {
    for (const std::string& name : names) {
      if (name.empty() || !exists(name))
        return BadUsage("--%s %s names no tensor of the model; give the name of a node's output", option, Quoted(name));
    }
  }
  for (const std::string& name : states) std::erase(own, name);
  WantedTensors wanted{options_.outputs};
  if (wanted.names.empty()) wanted.names = std::move(own);
  wanted.first_kept = wanted.names.size();
  for (const std::string& name : options_.kept) {
    if (std::ranges::count(wanted.names, name) == 0) wanted.names.push_back(name);
  }
  wanted.first_state = wanted.names.size();
  wanted.names.insert(wanted.names.end(), states.begin(), states.end());
  return wanted;
}

StatusOr<Graph> ModelBuilder::FinishWith(const WantedTensors& wanted, const Values& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& name = wanted.names[i];
    if (four_bit_values.contains(values[i]))
      return Unsupported("node %s gives 4-bit integers, which cannot be an output; end the model at their real values",
                         Quoted(name));
    // A dequantised weight is still held as integers.
    KILN_ASSIGN_OR_RETURN(Value* value, Cast(values[i], values[i]->type().Real().dtype));
    KILN_RETURN_IF_ERROR(i < wanted.first_state ? AddOutput(name, value, i >= wanted.first_kept)
                                                : SetNamedState(name, value));
  }
  return Finish();
}

StatusOr<Graph> ModelBuilder::Finish() {
  if (graph_.outputs().empty())
    return Invalid("the model has no outputs%s",
                   options_.states.empty() ? "" : " but its state; add one with --output");
  KILN_RETURN_IF_ERROR(AddCounts());
  for (const auto& [initial, current, next] : states_) {
    KILN_RETURN_IF_ERROR(graph_.AddOutput(current->producer().name, next));
    KILN_RETURN_IF_ERROR(graph_.MakeState(current->producer(), *graph_.outputs().back(), initial));
  }
  KILN_RETURN_IF_ERROR(InferLayouts(graph_, maps_, alike_));
  graph_.EraseIdleState();
  for (Node* placeholder : placeholders_) {
    if (!placeholder->result()->uses().empty())
      return InternalError("a value of body %s is used outside it", Quoted(placeholder->name));
    graph_.EraseInput(*placeholder);
  }
  for (std::set<std::string> told; const std::string& note : notes_) {
    if (options_.on_note && told.insert(note).second) options_.on_note(note);
  }
  return std::move(graph_);
}

}  // namespace kiln

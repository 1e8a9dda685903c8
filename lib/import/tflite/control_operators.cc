// Calls, conditions, loops and resource variables. Variables are threaded through a branch or loop as extra values, and
// those that it does not change are dropped again.
#include "import/control.h"
#include "import/tflite/operators.h"
#include "ir/condition.h"

namespace kiln::tflite_import {
namespace {

using VariableValues = decltype(ModelScope::variables);

// The values, and then those of the variables that `known` lists.
Values WithVariables(Values values, const VariableValues& known, const ModelScope& model) {
  for (const auto& [number, before] : known) values.push_back(model.variables.at(number));
  return values;
}

// The reverse. Variables that were first set in a body are forgotten.
Values TakeVariables(Values values, const VariableValues& known, ModelScope& model) {
  model.variables = known;
  const size_t own = values.size() - known.size();
  for (size_t i = own; auto& [number, value] : model.variables) value = values[i++];
  values.resize(own);
  return values;
}

StatusOr<Values> IfOperator(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* condition, node.input());
  KILN_ASSIGN_OR_RETURN(const Values inputs, node.all_inputs());
  const auto& options = node.options<schema::IfOptions>();
  const auto inlined = [&](int64_t subgraph) {
    return node.model.Inline(subgraph, Values(inputs.begin() + 1, inputs.end()));
  };
  if (const Tensor* known = condition->constant(); known != nullptr && known->type().byte_size() == 1)
    return inlined(IsTrue(*known) ? options.then_subgraph() : options.else_subgraph());

  const VariableValues before = node.model.variables;
  const auto branch = [&](int64_t subgraph) -> StatusOr<Values> {
    node.model.variables = before;
    KILN_ASSIGN_OR_RETURN(const Values outputs, inlined(subgraph));
    return WithVariables(outputs, before, node.model);
  };
  const StatusOr<Values> results = BuildIf(
      builder, condition, [&] { return branch(options.then_subgraph()); },
      [&] { return branch(options.else_subgraph()); });
  node.model.variables = before;
  return results.ok() ? TakeVariables(*results, before, node.model) : results;
}

StatusOr<Values> WhileOperator(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::WhileOptions>();
  const auto condition = [&](const Values& carried) -> Built {
    KILN_ASSIGN_OR_RETURN(const Values outputs, node.model.Inline(options.condition_subgraph(), carried));
    return outputs.size() == 1 ? Built(outputs[0]) : Invalid("the condition must be one bool");
  };
  const std::string name = builder.node_name();
  KILN_ASSIGN_OR_RETURN(const Values inputs, node.all_inputs());
  KILN_ASSIGN_OR_RETURN(Value* first_condition, condition(inputs));
  builder.BeginNode(name);

  const VariableValues before = node.model.variables;
  const auto body = [&](Value*, const Values& carried) -> StatusOr<Iteration> {
    KILN_ASSIGN_OR_RETURN(const Values outputs,
                          node.model.Inline(options.body_subgraph(), TakeVariables(carried, before, node.model)));
    KILN_ASSIGN_OR_RETURN(Value* goes_on, condition(outputs));
    return Iteration{WithVariables(outputs, before, node.model), {}, goes_on};
  };
  const StatusOr<Values> results =
      BuildLoop(builder, {WithVariables(inputs, before, node.model), nullptr, first_condition}, body);
  node.model.variables = before;
  return results.ok() ? TakeVariables(*results, before, node.model) : results;
}

StatusOr<Values> Composite(TfliteNode& node, ModelBuilder&) {
  const schema::CompositeOptions* options = node.proto.more_options_as_CompositeOptions();
  if (options == nullptr) return Invalid("its options are missing");
  KILN_ASSIGN_OR_RETURN(const Values inputs, node.all_inputs());
  return node.model.Inline(options->subgraph(), inputs);
}

StatusOr<Values> CallOnce(TfliteNode& node, ModelBuilder&) {
  if (node.model.initializers.contains(node.options<schema::CallOnceOptions>().subgraph())) return Values();
  return Unsupported("only the first subgraph may initialise variables");
}

Built VariableHandle(TfliteNode& node, ModelBuilder& builder) {
  return builder.Constant(Tensor::Of<int32_t>({}, {VariableNumber(node)}));
}

StatusOr<int32_t> HandleOf(const TfliteNode& node) {
  KILN_ASSIGN_OR_RETURN(const Value* handle, node.input());
  const Tensor* number = handle->constant();
  if (number == nullptr || number->dtype() != DType::kInt32 || number->size() != 1) {
    return Unsupported("the variable must come from a VAR_HANDLE");
  }
  return number->values<int32_t>()[0];
}

// A variable holds stored integers, which are read under whatever scale the reader's tensor has.
Built ReadVariable(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const int32_t number, HandleOf(node));
  const auto found = node.model.variables.find(number);
  if (found == node.model.variables.end()) return Unsupported("the variable is read before it is given a value");
  const Encoding& wanted = node.outputs[0];
  return found->second->type().dtype == wanted.dtype ? builder.Reinterpreted(found->second, wanted.quantization)
                                                     : found->second;
}

StatusOr<Values> AssignVariable(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const int32_t number, HandleOf(node));
  KILN_ASSIGN_OR_RETURN(Value* value, node.input(1));
  const auto [entry, is_new] = node.model.variables.try_emplace(number, value);
  const TensorType& before = entry->second->type();
  KILN_ASSIGN_OR_RETURN(
      entry->second, before.dtype == value->type().dtype ? builder.Reinterpreted(value, before.quantization) : value);
  return Values();
}

}  // namespace

OperatorRows ControlOperators() {
  using enum schema::BuiltinOperator;
  return {
      {ASSIGN_VARIABLE, AssignVariable, "A variable must keep its size from run to run."},
      {CALL_ONCE, CallOnce, "Only in the first subgraph."},
      {IF, IfOperator, "Unless the condition is constant, the branches must give the same shapes."},
      {READ_VARIABLE, ReadVariable},
      {STABLEHLO_COMPOSITE, Composite},
      {VAR_HANDLE, VariableHandle},
      {WHILE, WhileOperator, "Shapes that depend on the iteration need the trip count to be known when compiling."},
  };
}

}  // namespace kiln::tflite_import

// Calls, conditions, loops and resource variables. All are resolved while importing, so the graph has none.
#include "import/tflite/operators.h"

namespace kiln::tflite_import {
namespace {

StatusOr<bool> ConstantCondition(const Value* condition) {
  const Tensor* tensor = condition->constant();
  if (tensor == nullptr) return Unsupported("the condition must be known when compiling, but depends on the inputs");
  if (tensor->dtype() != DType::kBool || tensor->size() != 1) return Invalid("the condition must be one bool");
  return tensor->bytes()[0] != 0;
}

StatusOr<Values> If(TfliteNode& node, ModelBuilder&) {
  KILN_ASSIGN_OR_RETURN(const Value* condition, node.input());
  KILN_ASSIGN_OR_RETURN(const bool taken, ConstantCondition(condition));
  KILN_ASSIGN_OR_RETURN(const Values inputs, node.all_inputs());
  const auto& options = node.options<schema::IfOptions>();
  return node.model.Inline(taken ? options.then_subgraph() : options.else_subgraph(),
                           Values(inputs.begin() + 1, inputs.end()));
}

// A loop that never ends is stopped by the limit on inlined nodes.
StatusOr<Values> While(TfliteNode& node, ModelBuilder&) {
  const auto& options = node.options<schema::WhileOptions>();
  KILN_ASSIGN_OR_RETURN(Values carried, node.all_inputs());
  while (true) {
    KILN_ASSIGN_OR_RETURN(const Values condition, node.model.Inline(options.condition_subgraph(), carried));
    if (condition.size() != 1) return Invalid("the condition must be one bool");
    KILN_ASSIGN_OR_RETURN(const bool again, ConstantCondition(condition[0]));
    if (!again) return carried;
    KILN_ASSIGN_OR_RETURN(carried, node.model.Inline(options.body_subgraph(), carried));
  }
}

StatusOr<Values> Composite(TfliteNode& node, ModelBuilder&) {
  const schema::CompositeOptions* options = node.proto.more_options_as_CompositeOptions();
  if (options == nullptr) return Invalid("its options are missing");
  KILN_ASSIGN_OR_RETURN(const Values inputs, node.all_inputs());
  return node.model.Inline(options->subgraph(), inputs);
}

// Every run is a first run, so the subgraph that initialises the variables is part of each.
StatusOr<Values> CallOnce(TfliteNode& node, ModelBuilder&) {
  return node.model.Inline(node.options<schema::CallOnceOptions>().subgraph(), {});
}

Built VariableHandle(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::VarHandleOptions>();
  auto& numbers = node.model.variable_numbers;
  const std::pair key{flatbuffers::GetString(options.container()), flatbuffers::GetString(options.name())};
  const int32_t number = numbers.try_emplace(key, static_cast<int32_t>(numbers.size())).first->second;
  return builder.Constant(Tensor::Of<int32_t>({}, {number}));
}

StatusOr<int32_t> VariableNumber(const TfliteNode& node) {
  KILN_ASSIGN_OR_RETURN(const Value* handle, node.input());
  const Tensor* number = handle->constant();
  if (number == nullptr || number->dtype() != DType::kInt32 || number->size() != 1) {
    return Unsupported("the variable must come from a VAR_HANDLE");
  }
  return number->values<int32_t>()[0];
}

Built ReadVariable(TfliteNode& node, ModelBuilder&) {
  KILN_ASSIGN_OR_RETURN(const int32_t number, VariableNumber(node));
  const auto found = node.model.variables.find(number);
  if (found == node.model.variables.end()) return Invalid("the variable is read before it is given a value");
  node.model.NoteState();
  return found->second;
}

StatusOr<Values> AssignVariable(TfliteNode& node, ModelBuilder&) {
  KILN_ASSIGN_OR_RETURN(const int32_t number, VariableNumber(node));
  KILN_ASSIGN_OR_RETURN(node.model.variables[number], node.input(1));
  return Values();
}

}  // namespace

OperatorRows ControlOperators() {
  using enum schema::BuiltinOperator;
  constexpr std::string_view kStateless = "Each run starts from the variables' initial values.";
  return {
      {ASSIGN_VARIABLE, AssignVariable, kStateless},
      {CALL_ONCE, CallOnce, kStateless},
      {IF, If, "The condition must be known when compiling."},
      {READ_VARIABLE, ReadVariable, kStateless},
      {STABLEHLO_COMPOSITE, Composite},
      {VAR_HANDLE, VariableHandle, kStateless},
      {WHILE, While, "It is unrolled, so the number of passes must be known when compiling."},
  };
}

}  // namespace kiln::tflite_import

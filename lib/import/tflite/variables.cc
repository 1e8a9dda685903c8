#include "import/tflite/variables.h"

#include <algorithm>

#include "import/tflite/operators.h"
#include "kiln/base/text.h"

namespace kiln::tflite_import {
namespace {

template <class T>
std::vector<const T*> Listed(const flatbuffers::Vector<flatbuffers::Offset<T>>* list) {
  return list != nullptr ? std::vector<const T*>(list->begin(), list->end()) : std::vector<const T*>();
}

// A name for a variable in dependency analysis. The leading NUL keeps it apart from tensors' names.
std::string PseudoTensorName(int32_t variable) { return std::string(1, '\0') + std::to_string(variable); }

}  // namespace

schema::BuiltinOperator Variables::Code(const schema::Operator& proto) const {
  const auto entry = At(model_.operator_codes(), proto.code_index(), "operator code");
  return entry.ok() ? CodeOf(**entry) : schema::BuiltinOperator::CUSTOM;
}

std::optional<int32_t> Variables::NumberOf(const schema::SubGraph& subgraph, int64_t handle) {
  const auto [entry, is_new] = handles_.try_emplace(&subgraph);
  for (const schema::Operator* proto : is_new ? Listed(subgraph.operators()) : std::vector<const schema::Operator*>()) {
    if (Code(*proto) != schema::BuiltinOperator::VAR_HANDLE) continue;
    for (const int64_t output : ToInts(proto->outputs())) entry->second[output] = VariableNumber({*proto, scope_});
  }
  const auto found = entry->second.find(handle);
  return found != entry->second.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<std::set<int32_t>> Variables::FindAssigned() {
  std::set<int32_t> assigned;
  for (int64_t index = 0; const schema::SubGraph* subgraph : Listed(model_.subgraphs())) {
    if (scope_.initializers.contains(index++)) continue;
    for (const schema::Operator* proto : Listed(subgraph->operators())) {
      const Ints inputs = ToInts(proto->inputs());
      if (Code(*proto) != schema::BuiltinOperator::ASSIGN_VARIABLE || inputs.empty()) continue;
      const std::optional<int32_t> number = NumberOf(*subgraph, inputs[0]);
      if (!number) return std::nullopt;
      assigned.insert(*number);
    }
  }
  return assigned;
}

Status Variables::AddState(int32_t number, const std::string& name, const Built& initial) {
  KILN_ASSIGN_OR_RETURN(const Value* value, WithContext(initial, "variable " + Quoted(name)));
  if (value->constant() == nullptr)
    return Unsupported("the initial value of variable %s is not a constant", Quoted(name));
  KILN_ASSIGN_OR_RETURN(states_[number], builder_.AddState(name, *value->constant()));
  scope_.variables[number] = states_[number];
  return OkStatus();
}

Status Variables::Start() {
  for (const schema::Operator* proto : Listed(main_.operators())) {
    if (Code(*proto) != schema::BuiltinOperator::CALL_ONCE) continue;
    const int64_t subgraph = TfliteNode{*proto, scope_}.options<schema::CallOnceOptions>().subgraph();
    if (scope_.initializers.insert(subgraph).second)
      KILN_RETURN_IF_ERROR(WithContext(scope_.Inline(subgraph, {}).status(), "initialising the variables"));
  }
  const std::optional<std::set<int32_t>> assigned = FindAssigned();
  for (const auto& [key, number] : scope_.variable_numbers) {
    const auto initial = scope_.variables.find(number);
    if (initial != scope_.variables.end() && (!assigned || assigned->contains(number)))
      KILN_RETURN_IF_ERROR(AddState(number, key.second, initial->second));
  }

  for (const schema::SubGraph* subgraph : Listed(model_.subgraphs())) {
    for (const schema::Tensor* tensor : Listed(subgraph->tensors())) {
      const int32_t number = -1 - static_cast<int32_t>(tensor_numbers_.size());
      if (!tensor->is_variable() || !tensor_numbers_.try_emplace(tensor, number).second) continue;
      KILN_ASSIGN_OR_RETURN(const Encoding encoding,
                            WithContext(ReadEncoding(*tensor), "tensor " + Quoted(NameOf(*tensor))));
      const Built zeros =
          Encoded(builder_, BroadcastTo(builder_, builder_.Scalar(0), ToInts(tensor->shape())), encoding);
      KILN_RETURN_IF_ERROR(AddState(number, NameOf(*tensor), zeros));
    }
  }
  return OkStatus();
}

Status Variables::Finish() {
  for (const auto& [number, state] : states_)
    KILN_RETURN_IF_ERROR(builder_.SetNextState(state, scope_.variables.at(number)));
  return OkStatus();
}

Value** Variables::Of(const schema::Tensor* tensor) {
  const auto found = tensor_numbers_.find(tensor);
  return found != tensor_numbers_.end() ? &scope_.variables.at(found->second) : nullptr;
}

void Variables::AddAccesses(const schema::Operator& proto, SourceNode& node) {
  using enum schema::BuiltinOperator;
  const schema::BuiltinOperator code = Code(proto);
  const Ints inputs = ToInts(proto.inputs());
  const auto add = [&](int32_t variable) {
    if (code != ASSIGN_VARIABLE) node.inputs.push_back(PseudoTensorName(variable));
    if (code != READ_VARIABLE) node.outputs.push_back(PseudoTensorName(variable));
  };
  for (const Ints& tensors : {inputs, ToInts(proto.outputs())}) {
    for (const int64_t index : tensors) {
      const auto found = tensor_numbers_.find(At(main_.tensors(), index, "tensor").value_or(nullptr));
      if (found != tensor_numbers_.end()) add(found->second);
    }
  }
  const bool has_handle = (code == READ_VARIABLE || code == ASSIGN_VARIABLE) && !inputs.empty();
  if (const std::optional<int32_t> number = has_handle ? NumberOf(main_, inputs[0]) : std::nullopt) return add(*number);
  if (!has_handle && code != IF && code != WHILE && code != STABLEHLO_COMPOSITE) return;
  for (const auto& [key, number] : scope_.variable_numbers) add(number);
  for (const auto& [tensor, number] : tensor_numbers_) add(number);
}

std::vector<bool> Variables::NeededInAnyRun(const std::vector<SourceNode>& nodes,
                                            std::vector<std::string> outputs) const {
  std::set<std::string> unread;
  for (const auto& [number, state] : states_) unread.insert(PseudoTensorName(number));
  while (true) {
    std::vector<bool> needed = NeededNodes(nodes, outputs);
    const size_t count = outputs.size();
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const std::string& name : nodes[i].inputs) {
        if (needed[i] && unread.erase(name) > 0) outputs.push_back(name);
      }
    }
    if (outputs.size() == count) return needed;
  }
}

}  // namespace kiln::tflite_import

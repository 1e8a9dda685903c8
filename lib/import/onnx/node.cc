#include "import/onnx/node.h"

#include "import/onnx/control_operators.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

const std::map<std::string_view, Operator>& AllOperators() {
  static const auto kOperators = [] {
    std::map<std::string_view, Operator> all;
    for (const auto table :
         {ActivationOperators, AttentionOperators, BlockedWeightOperators, DetectionOperators, FusedOperators,
          IndexOperators, LearningOperators, MathOperators, MatrixOperators, NormalizationOperators, QuantizedOperators,
          RecurrentOperators, ReductionOperators, ResizeOperators, SamplingOperators, ShapeOperators, SignalOperators,
          TransformerOperators, WindowOperators}) {
      for (const Operator& entry : table()) all.emplace(entry.name, entry);
    }
    return all;
  }();
  return kOperators;
}

}  // namespace

const Operator* FindOperator(std::string_view name) {
  const auto found = AllOperators().find(name);
  return found != AllOperators().end() ? &found->second : nullptr;
}

Status NoSuchOperator(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kReasons[] = {
      {"ai.onnx.ml.TreeEnsemble",
       "decision trees are not neural networks, and Kiln does not take them; use a compiler for trees"},
      {"com.microsoft.nchwc.",
       "its weights are laid out for the processor that saved the model; give the original, or save it with "
       "ORT_ENABLE_EXTENDED"},
      {"ai.onnx.preview.training.", "it is for training; export the model for inference"},
      {"Random", "Kiln's programs give the same result on every run; make the noise an input of the model"},
  };
  for (const auto& [prefix, reason] : kReasons) {
    if (name.starts_with(prefix)) return Unsupported("%s", reason);
  }
  return Unsupported("the operator is not supported");
}

Built BuildOperator(ModelBuilder& builder, std::string_view name, const std::vector<Built>& inputs,
                    OnnxNode::Attributes attributes) {
  OnnxNode node(builder, INT64_MAX, {}, std::move(attributes));
  KILN_ASSIGN_OR_RETURN(Value* result, node.ImportAs(name, inputs));
  KILN_RETURN_IF_ERROR(node.CheckAllTaken());
  return result;
}

template <class T>
std::optional<T> OnnxNode::Take(const std::string& name) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end() || !std::holds_alternative<T>(found->second)) return std::nullopt;
  std::optional<T> value = std::get<T>(found->second);
  attributes_.erase(found);
  return value;
}
template std::optional<int64_t> OnnxNode::Take(const std::string&);
template std::optional<float> OnnxNode::Take(const std::string&);
template std::optional<std::string> OnnxNode::Take(const std::string&);
template std::optional<Ints> OnnxNode::Take(const std::string&);
template std::optional<std::vector<float>> OnnxNode::Take(const std::string&);
template std::optional<std::vector<std::string>> OnnxNode::Take(const std::string&);
template std::optional<Tensor> OnnxNode::Take(const std::string&);

StatusOr<std::vector<Value*>> OnnxNode::inputs() const {
  for (size_t i = 0; i < std::max<size_t>(inputs_.size(), 1); ++i) {
    KILN_RETURN_IF_ERROR(input(i).status());
  }
  return inputs_;
}

Status OnnxNode::SetOutput(size_t index, const Built& value) {
  if (!wants(index)) return OkStatus();
  KILN_ASSIGN_OR_RETURN(outputs_[index], value);
  return OkStatus();
}

Built OnnxNode::ImportAs(std::string_view name, const std::vector<Built>& inputs) {
  std::vector<Value*> values;
  for (const Built& value : inputs) {
    KILN_ASSIGN_OR_RETURN(values.emplace_back(), value);
  }
  std::swap(inputs_, values);
  Built result = FindOperator(name)->import(*this, builder_);
  std::swap(inputs_, values);
  return result;
}

StatusOr<Ints> OnnxNode::IntsMovedToInput(const std::string& name, int64_t since, size_t index) {
  if (opset_ < since) return List(name);
  if (optional_input(index) == nullptr) return Ints();
  return builder_.KnownInts(input(index), "input " + Quoted(name));
}

Built OnnxNode::ScalarMovedToInput(const std::string& name, int64_t since, size_t index) {
  if (opset_ < since) {
    const std::optional<float> number = Take<float>(name);
    return number ? builder_.Scalar(*number) : nullptr;
  }
  if (optional_input(index) == nullptr) return nullptr;
  return WithContext(builder_.ReshapeTo(input(index), {}), "input " + Quoted(name));
}

Status OnnxNode::CheckAllTaken() const {
  if (attributes_.empty()) return OkStatus();
  const auto& [name, value] = *attributes_.begin();
  if (const Status* unreadable = std::get_if<Status>(&value))
    return WithContext(*unreadable, "attribute " + Quoted(name));
  return Unsupported("attribute %s is not supported, or has the wrong type", Quoted(name));
}

}  // namespace kiln::onnx_import

std::vector<kiln::SourceOperator> kiln::OnnxOperators() {
  std::vector<SourceOperator> list;
  for (const auto& entry : onnx_import::ControlOperators()) list.push_back({std::string(entry.name), entry.limits});
  for (const auto& [name, entry] : onnx_import::AllOperators()) list.push_back({std::string(name), entry.limits});
  std::ranges::sort(list, {}, &SourceOperator::name);
  return list;
}

// An ONNX node as the operator functions see it. It hides protobuf, which keeps those files quick to compile.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "import/builder.h"

namespace kiln::onnx_import {

class OnnxNode {
 public:
  /// Holds a Status if the attribute is of a kind that cannot be read.
  using AttributeValue =
      std::variant<Status, int64_t, float, std::string, std::vector<int64_t>, std::vector<float>, Tensor>;

  /// An input that the node leaves out is null.
  OnnxNode(ModelBuilder& builder, int64_t opset, std::vector<Value*> inputs,
           std::map<std::string, AttributeValue> attributes)
      : builder_(builder), opset_(opset), inputs_(std::move(inputs)), attributes_(std::move(attributes)) {}

  int64_t opset() const { return opset_; }
  size_t input_count() const { return inputs_.size(); }
  Value* optional_input(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  Built input(size_t index = 0) const {
    if (optional_input(index) == nullptr) return Invalid("input %d is missing", index);
    return inputs_[index];
  }

  /// Takes an attribute. One of another type is left, and so reported by CheckAllTaken.
  template <class T>
  std::optional<T> Take(const std::string& name) {
    const auto found = attributes_.find(name);
    if (found == attributes_.end() || !std::holds_alternative<T>(found->second)) return std::nullopt;
    return std::get<T>(std::move(attributes_.extract(found).mapped()));
  }
  int64_t Int(const std::string& name, int64_t fallback) { return Take<int64_t>(name).value_or(fallback); }
  float Float(const std::string& name, float fallback) { return Take<float>(name).value_or(fallback); }
  std::string String(const std::string& name, const std::string& fallback) {
    return Take<std::string>(name).value_or(fallback);
  }
  std::vector<int64_t> Ints(const std::string& name, const std::vector<int64_t>& fallback = {}) {
    return Take<std::vector<int64_t>>(name).value_or(fallback);
  }
  /// For an attribute that cannot affect inference.
  void Ignore(const std::string& name) { attributes_.erase(name); }

  /// A list that was an attribute before opset `since` and is input `index` from then on. Empty if it is absent.
  StatusOr<std::vector<int64_t>> IntsMovedToInput(const std::string& name, int64_t since, size_t index);
  /// The same for one number.
  StatusOr<float> FloatMovedToInput(const std::string& name, int64_t since, size_t index, float fallback);

  /// Fails if an attribute was never read: ignoring it could silently change the node's meaning.
  Status CheckAllTaken() const;

 private:
  ModelBuilder& builder_;
  int64_t opset_;
  std::vector<Value*> inputs_;
  std::map<std::string, AttributeValue> attributes_;
};

/// Builds the node's first output.
using OperatorFunction = Built (*)(OnnxNode& node, ModelBuilder& builder);
using OperatorTable = std::map<std::string_view, OperatorFunction>;

OperatorTable LayerOperators();
OperatorTable MathOperators();
OperatorTable ShapeOperators();

}  // namespace kiln::onnx_import

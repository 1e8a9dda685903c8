// An ONNX node as the operator functions see it. It hides protobuf, which keeps those files quick to compile.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "import/decompose.h"

namespace kiln::onnx_import {

using Ints = std::vector<int64_t>;

class OnnxNode {
 public:
  /// Holds a Status if the attribute is of a kind that cannot be read.
  using AttributeValue =
      std::variant<Status, int64_t, float, std::string, Ints, std::vector<float>, std::vector<std::string>, Tensor>;

  using Attributes = std::map<std::string, AttributeValue>;

  /// An input that the node leaves out is null. `wanted` says of each output whether anything reads it.
  OnnxNode(ModelBuilder& builder, int64_t opset, std::vector<Value*> inputs, Attributes attributes,
           std::vector<bool> wanted = {true})
      : builder_(builder),
        opset_(opset),
        inputs_(std::move(inputs)),
        attributes_(std::move(attributes)),
        wanted_(std::move(wanted)),
        outputs_(wanted_.size()) {}

  int64_t opset() const { return opset_; }
  size_t input_count() const { return inputs_.size(); }
  Value* optional_input(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  Built input(size_t index = 0) const {
    if (optional_input(index) == nullptr) return Invalid("input %d is missing", index);
    return inputs_[index];
  }

  /// Every input, none of which may be left out.
  StatusOr<std::vector<Value*>> inputs() const;

  size_t output_count() const { return wanted_.size(); }
  bool wants(size_t index) const { return index < wanted_.size() && wanted_[index]; }
  /// For outputs after the first. One that is not wanted is dropped.
  Status SetOutput(size_t index, const Built& value);
  /// Null unless it was set.
  Value* output(size_t index) const { return outputs_[index]; }

  /// Imports this node, with its remaining attributes, as another operator on other inputs.
  Built ImportAs(std::string_view name, const std::vector<Built>& inputs);

  /// Takes an attribute. One of another type is left, and so reported by CheckAllTaken.
  template <class T>
  std::optional<T> Take(const std::string& name);
  int64_t Int(const std::string& name, int64_t fallback) { return Take<int64_t>(name).value_or(fallback); }
  bool Flag(const std::string& name, bool fallback = false) { return Int(name, fallback ? 1 : 0) != 0; }
  float Float(const std::string& name, float fallback) { return Take<float>(name).value_or(fallback); }
  std::string String(const std::string& name, const std::string& fallback) {
    return Take<std::string>(name).value_or(fallback);
  }
  Ints List(const std::string& name, const Ints& fallback = {}) { return Take<Ints>(name).value_or(fallback); }
  /// Restores the attributes from an earlier copy of this node, so that they can be taken again.
  void RestoreAttributes(const OnnxNode& earlier) { attributes_ = earlier.attributes_; }
  /// For an attribute that cannot affect inference.
  void Ignore(const std::string& name) { attributes_.erase(name); }

  /// A list that was an attribute before opset `since` and is input `index` from then on. Empty if it is absent.
  StatusOr<Ints> IntsMovedToInput(const std::string& name, int64_t since, size_t index);
  /// One number that moved in the same way, as a scalar. Null if it is absent.
  Built ScalarMovedToInput(const std::string& name, int64_t since, size_t index);
  /// The attribute "axis", as an axis of `value`.
  StatusOr<int64_t> Axis(const Value* value, int64_t fallback) {
    return ResolveAxis(Int("axis", fallback), value->type().rank());
  }

  /// Fails if an attribute was never read: ignoring it could silently change the node's meaning.
  Status CheckAllTaken() const;

 private:
  ModelBuilder& builder_;
  int64_t opset_;
  std::vector<Value*> inputs_;
  Attributes attributes_;
  std::vector<bool> wanted_;
  std::vector<Value*> outputs_;
};

struct Operator {
  /// With its domain in front, unless that is the standard one.
  std::string_view name;
  /// Builds the node's first output, and sets any others.
  Built (*import)(OnnxNode& node, ModelBuilder& builder);
  /// What of the specification is left out.
  std::string_view limits;
};
using OperatorTable = std::vector<Operator>;

/// Null if there is none of that name.
const Operator* FindOperator(std::string_view name);
/// Why an operator of this name is refused.
Status NoSuchOperator(std::string_view name);

/// Builds a named operator, as the newest opset defines it, and gives its first output. A null input is left out.
Built BuildOperator(ModelBuilder& builder, std::string_view name, const std::vector<Built>& inputs,
                    OnnxNode::Attributes attributes = {});

/// Imports a node as `entry` does, or another way if a tensor or a size that it takes has a length that depends on the
/// data.
Built ImportWithLengths(const Operator& entry, OnnxNode& node, ModelBuilder& builder);

OperatorTable ActivationOperators();
OperatorTable AttentionOperators();
OperatorTable BlockedWeightOperators();
OperatorTable DetectionOperators();
OperatorTable FusedOperators();
OperatorTable IndexOperators();
OperatorTable LearningOperators();
OperatorTable MathOperators();
OperatorTable MatrixOperators();
OperatorTable NormalizationOperators();
OperatorTable QuantizedOperators();
OperatorTable RecurrentOperators();
OperatorTable ReductionOperators();
OperatorTable ResizeOperators();
OperatorTable SamplingOperators();
OperatorTable ShapeOperators();
OperatorTable SignalOperators();
OperatorTable TransformerOperators();
OperatorTable WindowOperators();

}  // namespace kiln::onnx_import

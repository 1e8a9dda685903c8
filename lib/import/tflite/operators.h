#pragma once

#include <vector>

#include <tflite_generated.h>

#include "import/builder.h"

namespace kiln::tflite_import {

/// An operator with its inputs looked up. One that it leaves out is null.
struct TfliteNode {
  const schema::Operator& proto;
  std::vector<Value*> inputs;

  Value* optional_input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  Built input(size_t index = 0) const {
    if (optional_input(index) == nullptr) return Invalid("input %d is missing", index);
    return inputs[index];
  }
};

/// Builds the node's output.
using OperatorFunction = Built (*)(const TfliteNode& node, ModelBuilder& builder);

/// Null if the operator is not supported.
OperatorFunction FindOperator(schema::BuiltinOperator code);

/// An absent list reads as an empty one.
inline std::vector<int64_t> ToInts(const flatbuffers::Vector<int32_t>* list) {
  return list != nullptr ? std::vector<int64_t>(list->begin(), list->end()) : std::vector<int64_t>();
}

}  // namespace kiln::tflite_import

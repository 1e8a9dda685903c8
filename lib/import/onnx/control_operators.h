// Operators whose attributes are graphs.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "import/onnx/node.h"

namespace kiln::onnx_import {

/// Imports a graph on these inputs, and gives its outputs.
using BodyImporter = std::function<StatusOr<Values>(const Values& inputs)>;
/// By the name of the attribute.
using Bodies = std::map<std::string, BodyImporter>;

struct ControlOperator {
  std::string_view name;
  StatusOr<Values> (*import)(OnnxNode& node, const Bodies& bodies, ModelBuilder& builder);
  /// What of the specification is left out.
  std::string_view limits;
};

std::span<const ControlOperator> ControlOperators();
/// Null if there is none of that name.
const ControlOperator* FindControlOperator(std::string_view name);

}  // namespace kiln::onnx_import

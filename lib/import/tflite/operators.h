// The table of TFLite operators. Each family's rows stand beside its functions, in a file of its own.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "import/tflite/node.h"

namespace kiln::tflite_import {

using OneResult = Built (*)(TfliteNode& node, ModelBuilder& builder);
using AnyResults = StatusOr<Values> (*)(TfliteNode& node, ModelBuilder& builder);

struct OperatorRow {
  schema::BuiltinOperator code;
  std::variant<OneResult, AnyResults> import;
  /// What of its specification is left out.
  std::string_view limits;
  /// If the code is CUSTOM.
  std::string_view custom_name;
  /// Its results are float whatever the file declares, since a converter may not have known the operator.
  bool gives_floats = false;
};
using OperatorRows = std::vector<OperatorRow>;

OperatorRows ControlOperators();
OperatorRows DetectionOperators();
OperatorRows IndexOperators();
OperatorRows LayerOperators();
OperatorRows MathOperators();
OperatorRows RecurrentOperators();
OperatorRows ReductionOperators();
OperatorRows ShapeOperators();
OperatorRows SignalOperators();

StatusOr<Values> Apply(const OperatorRow& row, TfliteNode& node, ModelBuilder& builder);
/// The same, or another way if a tensor or a size that it takes has a length that depends on the data.
StatusOr<Values> ApplyWithLengths(const OperatorRow& row, TfliteNode& node, ModelBuilder& builder);

/// Imports an operator on complex tensors, given `apply`, which imports it for real ones.
using RealOperator = std::function<StatusOr<Values>(TfliteNode& node)>;
StatusOr<Values> ApplyToComplex(schema::BuiltinOperator code, TfliteNode& node, ModelBuilder& builder,
                                const RealOperator& apply);

/// Older files fill in only the narrow field, and newer ones put a placeholder there when the code does not fit.
inline schema::BuiltinOperator CodeOf(const schema::OperatorCode& entry) {
  return std::max(entry.code(), static_cast<schema::BuiltinOperator>(entry.narrow_code()));
}

/// Null if the operator is not supported.
const OperatorRow* FindOperator(schema::BuiltinOperator code, std::string_view custom_name);

/// "CONV_2D", or a custom operator's own name.
std::string OperatorName(schema::BuiltinOperator code, std::string_view custom_name);

}  // namespace kiln::tflite_import

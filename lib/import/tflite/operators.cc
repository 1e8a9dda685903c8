#include "import/tflite/operators.h"

#include <algorithm>

#include "kiln/base/text.h"

namespace kiln {
namespace tflite_import {
namespace {

const OperatorRows& AllOperators() {
  static const OperatorRows kAll = [] {
    OperatorRows all;
    for (const OperatorRows& family :
         {ControlOperators(), DetectionOperators(), IndexOperators(), LayerOperators(), MathOperators(),
          RecurrentOperators(), ReductionOperators(), ShapeOperators(), SignalOperators()}) {
      all.insert(all.end(), family.begin(), family.end());
    }
    return all;
  }();
  return kAll;
}

}  // namespace

const OperatorRow* FindOperator(schema::BuiltinOperator code, std::string_view custom_name) {
  const auto found = std::ranges::find_if(AllOperators(), [&](const OperatorRow& row) {
    return row.code == code && (code != schema::BuiltinOperator::CUSTOM || row.custom_name == custom_name);
  });
  return found != AllOperators().end() ? &*found : nullptr;
}

StatusOr<Values> Apply(const OperatorRow& row, TfliteNode& node, ModelBuilder& builder) {
  if (const AnyResults* import = std::get_if<AnyResults>(&row.import)) return (*import)(node, builder);
  if (node.outputs.size() != 1) return Invalid("it must have one output, but has %d", node.outputs.size());
  KILN_ASSIGN_OR_RETURN(Value* result, std::get<OneResult>(row.import)(node, builder));
  return Values{result};
}

std::string OperatorName(schema::BuiltinOperator code, std::string_view custom_name) {
  if (code == schema::BuiltinOperator::CUSTOM && !custom_name.empty()) return Printable(custom_name);
  const std::string name = EnumNameBuiltinOperator(code);
  return name.empty() ? Formatted("operator %d", static_cast<int>(code)) : name;
}

}  // namespace tflite_import

std::vector<SourceOperator> TfliteOperators() {
  std::vector<SourceOperator> operators;
  for (const tflite_import::OperatorRow& row : tflite_import::AllOperators())
    operators.push_back({tflite_import::OperatorName(row.code, row.custom_name), row.limits});
  std::ranges::sort(operators, {}, &SourceOperator::name);
  return operators;
}

}  // namespace kiln

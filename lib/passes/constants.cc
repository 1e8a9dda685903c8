#include <algorithm>

#include "kiln/ir/evaluate.h"
#include "passes/patterns.h"

namespace kiln {
namespace {

Match FoldConstantExpression(Node& node, Rewriter& rewriter) {
  if (!IsConstantExpression(node)) return NoMatch("an operand is not a constant");
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> results, EvaluateConstant(rewriter.graph(), node));
  std::vector<Value*> constants;
  for (const Tensor& result : results) constants.push_back(rewriter.Constant(result));
  return rewriter.ReplaceAll(node, constants);
}

// A tensor without elements is a constant whatever computes it, so no kernel ever has an empty result.
Match FoldEmptyResult(Node& node, Rewriter& rewriter) {
  if (node.inputs().empty() || node.results().size() != 1) return NoMatch("not an op with one result");
  if (node.result()->type().element_count() != 0) return NoMatch("the result has elements");
  return rewriter.Replace(node, rewriter.Constant(Tensor(node.result()->type())));
}

// Likewise, an operand without elements has no values for the result to depend on, as in the sum of nothing.
Match FoldEmptyOperands(Node& node, Rewriter& rewriter) {
  const auto is_empty_variable = [](const Value* value) {
    return value->constant() == nullptr && value->type().element_count() == 0;
  };
  if (node.results().size() != 1 || std::ranges::none_of(node.inputs(), is_empty_variable))
    return NoMatch("no variable operand is empty");
  std::vector<Value*> operands(node.inputs().begin(), node.inputs().end());
  for (Value*& operand : operands) {
    if (is_empty_variable(operand)) operand = rewriter.Constant(Tensor(operand->type()));
  }
  return rewriter.Replace(node, rewriter.Rebuild(node, node.op(), operands));
}

}  // namespace

std::vector<Pattern> ConstantPatterns() { return {FoldConstantExpression, FoldEmptyResult, FoldEmptyOperands}; }

}  // namespace kiln

#include "kiln/ir/evaluate.h"
#include "passes/patterns.h"

namespace kiln {
namespace {

Match FoldConstantExpression(Node& node, Rewriter& rewriter) {
  if (!IsConstantExpression(node)) return NoMatch("an operand is not a constant");
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> results, EvaluateConstant(node));

  // Replacing the last result in use erases the node, so list them first.
  std::vector<size_t> used;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!node.result(i)->uses().empty()) used.push_back(i);
  }
  if (used.empty()) return NoMatch("the node is dead");
  for (const size_t i : used) KILN_RETURN_IF_ERROR(rewriter.Replace(node, rewriter.Constant(results[i]), i));
  return OkStatus();
}

// A tensor without elements is a constant whatever computes it, so no kernel ever has an empty result.
Match FoldEmptyResult(Node& node, Rewriter& rewriter) {
  if (node.inputs().empty() || node.results().size() != 1) return NoMatch("not an op with one result");
  if (node.result()->type().element_count() != 0) return NoMatch("the result has elements");
  return rewriter.Replace(node, rewriter.Constant(Tensor(node.result()->type())));
}

}  // namespace

std::vector<Pattern> ConstantPatterns() { return {FoldConstantExpression, FoldEmptyResult}; }

}  // namespace kiln

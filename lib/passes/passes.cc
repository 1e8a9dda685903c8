#include "kiln/passes/passes.h"

#include "passes/patterns.h"

namespace kiln {
namespace {

// Dead nodes go first, because they would count as users and block fusions.
Pass Rewriting(std::string name, std::initializer_list<std::vector<Pattern>> groups) {
  std::vector<Pattern> patterns;
  for (const std::vector<Pattern>& group : groups) patterns.insert(patterns.end(), group.begin(), group.end());
  auto run = [rewrite = RewritePass(name, std::move(patterns))](Graph& graph) {
    graph.EraseDeadNodes();
    return rewrite.run(graph);
  };
  return {std::move(name), std::move(run)};
}

}  // namespace

Pass EliminateDeadCode() {
  return {"eliminate-dead-code", [](Graph& graph) {
            graph.EraseDeadNodes();
            return OkStatus();
          }};
}

Pass FoldConstants() { return Rewriting("fold-constants", {ConstantPatterns()}); }

Pass SimplifyLayout() { return Rewriting("simplify-layout", {ConstantPatterns(), LayoutPatterns()}); }

Pass Optimize() {
  const Pass rewrite = Rewriting("optimize", {ConstantPatterns(), LayoutPatterns(), EncodingPatterns(),
                                              RecognitionPatterns(), FusionPatterns(), ControlPatterns()});
  // CSE goes first, so that a pattern sees that two operands are one value. Rewriting makes new common subexpressions,
  // and merging those enables more rewrites.
  return {rewrite.name, [rewrite, merge = EliminateCommonSubexpressions()](Graph& graph) {
            for (size_t before = SIZE_MAX; graph.order().size() < before;) {
              KILN_RETURN_IF_ERROR(merge.run(graph));
              KILN_RETURN_IF_ERROR(rewrite.run(graph));
              before = graph.order().size();
              KILN_RETURN_IF_ERROR(merge.run(graph));
            }
            return OkStatus();
          }};
}

}  // namespace kiln

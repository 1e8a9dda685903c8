// Patterns that simplify branches and loops, or do away with them.
#include <algorithm>

#include "ir/condition.h"
#include "ir/splice.h"
#include "kiln/ir/ops.h"
#include "kiln/passes/passes.h"
#include "passes/patterns.h"

namespace kiln {
namespace {

constexpr int64_t kMostUnrolledNodes = 200'000;

// if(true, a, b) => a
Match InlineKnownBranch(NodeRef<If> choice, Rewriter& rewriter) {
  const Tensor* condition = choice.input()->constant();
  if (condition == nullptr) return NoMatch("the condition is not a constant");
  const Subgraph& branch = IsTrue(*condition) ? choice->then_branch : choice->else_branch;
  if (!branch) return Invalid("%s", choice->failure);
  KILN_ASSIGN_OR_RETURN(const std::vector<Value*> results,
                        Inline(*branch, choice.node().inputs().subspan(1), rewriter.graph()));
  return rewriter.ReplaceAll(choice, results);
}

// Which results and operands of a branch or loop are needed.
struct NeededParts {
  explicit NeededParts(Node& node) : results(node.results().size()), operands(node.inputs().size()) {
    const NodeRef<Loop> loop(node);
    for (const Subgraph& body : BodiesOf(node.op())) {
      for (size_t i = loop ? 1 : 0; i < body->inputs().size(); ++i) {
        if (!body->inputs()[i]->result()->uses().empty()) operands[loop ? i - 1 : i + 1] = true;
      }
    }
    if (!loop || loop->trips == Loop::kWhileTrue) operands[0] = true;
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = !node.result(i)->uses().empty();
      if (loop && std::cmp_less(i, loop->carried)) results[i] = operands[i] = results[i] || operands[i];
    }
  }

  std::vector<bool> results, operands;
};

StatusOr<Subgraph> WithOnly(const Graph& body, const NeededParts& needed, bool is_loop) {
  std::vector<Value*> inputs, outputs;
  for (size_t i = 0; i < body.inputs().size(); ++i) {
    if (is_loop ? i == 0 || needed.operands[i - 1] : needed.operands[i + 1])
      inputs.push_back(body.inputs()[i]->result());
  }
  for (size_t i = 0; i < body.outputs().size(); ++i) {
    if (needed.results[i]) outputs.push_back(body.outputs()[i]->input());
  }
  return Outline(inputs, outputs);
}

// Drops the results that nothing reads, and the operands that no body reads.
Match DropUnneededParts(Node& node, Rewriter& rewriter) {
  std::vector<Subgraph> bodies = BodiesOf(node.op());
  if (bodies.empty()) return NoMatch("not a branch or loop");
  const NeededParts needed(node);
  const auto any = [](const std::vector<bool>& flags, bool wanted) {
    return std::count(flags.begin(), flags.end(), wanted) > 0;
  };
  if (!any(needed.results, false) && !any(needed.operands, false)) return NoMatch("all are needed");
  if (!any(needed.results, true) || !any(needed.operands, true)) return NoMatch("nothing would be left");

  for (Subgraph& body : bodies) {
    KILN_ASSIGN_OR_RETURN(body, WithOnly(*body, needed, node.is<Loop>()));
  }
  Op smaller = WithBodies(node.op(), bodies);
  if (const NodeRef<Loop> loop(node); loop)
    smaller =
        Loop{bodies[0], std::count(needed.results.begin(), needed.results.begin() + loop->carried, true), loop->trips};
  std::vector<Value*> operands, results;
  for (size_t i = 0; i < needed.operands.size(); ++i) {
    if (needed.operands[i]) operands.push_back(node.input(i));
  }
  KILN_ASSIGN_OR_RETURN(const Value* first, rewriter.Rebuild(node, smaller, operands));
  for (size_t next = 0; const bool is_needed : needed.results)
    results.push_back(is_needed ? first->producer().result(next++) : nullptr);
  return rewriter.ReplaceAll(node, results);
}

// if(c, a, b) => select(c, a, b)
Match RunBothBranches(NodeRef<If> choice, Rewriter& rewriter) {
  if (!choice->failure.empty()) return NoMatch("one branch has to fail");
  const std::span<Value* const> operands = choice.node().inputs().subspan(1);
  KILN_ASSIGN_OR_RETURN(std::vector<Value*> results, Inline(*choice->then_branch, operands, rewriter.graph()));
  KILN_ASSIGN_OR_RETURN(const std::vector<Value*> others, Inline(*choice->else_branch, operands, rewriter.graph()));
  for (size_t i = 0; i < results.size(); ++i) {
    const StatusOr<Value*> condition = rewriter.Add(Reshape{Shape(results[i]->shape().size(), 1)}, {choice.input()});
    KILN_ASSIGN_OR_RETURN(results[i], rewriter.Add(Select{}, {condition, results[i], others[i]}));
  }
  return rewriter.ReplaceAll(choice, results);
}

Match UnrollLoop(NodeRef<Loop> loop, Rewriter& rewriter) {
  if (loop->trips == Loop::kWhileTrue) return NoMatch("its trip count depends on the inputs");
  if (loop->trips * std::ssize(loop->body->order()) + std::ssize(rewriter.graph().order()) > kMostUnrolledNodes) {
    return TooLarge("this target has no loops, and unrolling %d iterations needs over %d nodes; use a shorter sequence",
                    loop->trips, kMostUnrolledNodes);
  }
  std::vector<Value*> inputs = {nullptr};
  inputs.insert(inputs.end(), loop.node().inputs().begin(), loop.node().inputs().end());
  std::vector<std::vector<Value*>> rows(loop.node().results().size());
  for (int64_t trip = 0; trip < loop->trips; ++trip) {
    inputs[0] = rewriter.Constant(Tensor::Of<int64_t>({}, {trip}));
    KILN_ASSIGN_OR_RETURN(const std::vector<Value*> outputs, Inline(*loop->body, inputs, rewriter.graph()));
    std::copy_n(outputs.begin(), loop->carried, inputs.begin() + 1);
    for (size_t i = loop->carried; i < outputs.size(); ++i) {
      const Reshape as_row{WithRank(outputs[i]->shape(), outputs[i]->shape().size() + 1)};
      KILN_ASSIGN_OR_RETURN(rows[i].emplace_back(), rewriter.Add(as_row, {outputs[i]}));
    }
  }
  std::vector<Value*> results(inputs.begin() + 1, inputs.begin() + 1 + loop->carried);
  for (size_t i = loop->carried; i < rows.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(results.emplace_back(), rows[i].empty()
                                                      ? rewriter.Constant(Tensor(loop.node().result(i)->type()))
                                                      : rewriter.Rebuild(loop, Concat{0}, rows[i]));
  }
  return rewriter.ReplaceAll(loop, results);
}

}  // namespace

std::vector<Pattern> ControlPatterns() { return {InlineKnownBranch, DropUnneededParts}; }

Pass FlattenControlFlow(bool selects) {
  std::vector<Pattern> patterns = {UnrollLoop};
  if (selects) patterns.emplace_back(RunBothBranches);
  return RewritePass("flatten-control-flow", std::move(patterns));
}

}  // namespace kiln

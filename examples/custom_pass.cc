// Builds a graph, rewrites it with a pass of its own, compiles it and runs it, using only the public headers.
#include <iostream>

#include <kiln/driver/compile.h>
#include <kiln/ir/ops.h>
#include <kiln/ir/print.h>
#include <kiln/ir/rewrite.h>
#include <kiln/runtime/program.h>

namespace {

using kiln::Status;
using kiln::StatusOr;
using kiln::Tensor;
using kiln::Unary;

// log(exp(x)) => x. Kiln's own passes leave this alone, because it changes the result where exp overflows.
kiln::Match CancelLogOfExp(kiln::NodeRef<Unary> outer, kiln::Rewriter& rewriter) {
  const kiln::NodeRef<Unary> inner = kiln::Producer<Unary>(outer.input());
  if (outer->kind != Unary::Kind::kLog) return kiln::NoMatch("not a logarithm");
  if (!inner || inner->kind != Unary::Kind::kExp) return kiln::NoMatch("the operand is not an exponential");
  return rewriter.Replace(outer, inner.input());
}

// y = log(exp(x W' + b))
StatusOr<kiln::Graph> BuildGraph() {
  kiln::Graph graph;
  const auto x = graph.AddInput("x", {kiln::DType::kFloat32, {1, 3}});
  kiln::Value* weights = graph.AddConstant(Tensor::Of<float>({2, 3}, {1, 0, -1, 100, 100, 100}));
  kiln::Value* bias = graph.AddConstant(Tensor::Of<float>({2}, {0.5, 0}));
  const auto dense = graph.Add(kiln::Dense{}, {x, weights, bias}, "dense");
  const auto y = graph.Add(Unary{Unary::Kind::kLog}, {graph.Add(Unary{Unary::Kind::kExp}, {dense})});
  KILN_RETURN_IF_ERROR(graph.AddOutput("y", y));
  return graph;
}

Status Run() {
  KILN_ASSIGN_OR_RETURN(kiln::Graph graph, BuildGraph());
  KILN_RETURN_IF_ERROR(kiln::PassManager().Add(kiln::RewritePass("cancel-log-exp", {CancelLogOfExp})).Run(graph));
  std::cout << kiln::ToText(graph);

  KILN_ASSIGN_OR_RETURN(const kiln::Artifact artifact, kiln::Compile(std::move(graph)));
  KILN_ASSIGN_OR_RETURN(const kiln::Program program, kiln::Program::Load(artifact.bytes));
  KILN_ASSIGN_OR_RETURN(kiln::Session session, program.CreateSession());
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                        session.Run(std::vector{Tensor::Of<float>({1, 3}, {1, 2, 3})}));

  const std::span<const float> y = outputs[0].values<float>();
  std::cout << "y = " << y[0] << ", " << y[1] << "\n";  // -1.5 and 600. Without the pass, the second is infinite.
  return kiln::OkStatus();
}

}  // namespace

int main() {
  const Status status = kiln::Guarded(Run);
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

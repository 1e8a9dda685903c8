#include "kiln/ir/pass.h"

#include "kiln/ir/ops/control.h"

namespace kiln {
namespace {

Status RunInEveryGraph(Graph& graph, const std::function<Status(Graph&)>& run) {
  KILN_RETURN_IF_ERROR(ChangeBodies(graph, [&](Graph& body) { return RunInEveryGraph(body, run); }));
  return run(graph);
}

}  // namespace

Status ChangeBodies(Graph& graph, const std::function<Status(Graph&)>& change) {
  for (Node* node : graph.order()) {
    std::vector<Subgraph> bodies = BodiesOf(node->op());
    for (Subgraph& body : bodies) {
      Graph copy = body->Clone();
      KILN_RETURN_IF_ERROR(change(copy));
      body = Subgraph(std::move(copy));
    }
    if (!bodies.empty()) graph.SetOp(*node, WithBodies(node->op(), bodies));
  }
  return OkStatus();
}

Pass InEveryGraph(Pass pass) {
  return {std::move(pass.name), [run = std::move(pass.run)](Graph& graph) { return RunInEveryGraph(graph, run); }};
}

Status PassManager::Run(Graph& graph) const {
  return Guarded([&]() -> Status {
    for (const Pass& pass : passes_) {
      const auto start = std::chrono::steady_clock::now();
      KILN_RETURN_IF_ERROR(pass.run(graph));
      const auto time = std::chrono::steady_clock::now() - start;
      if (const Status verified = Verify(graph); !verified.ok()) {
        return InternalError("pass '%s' left a broken graph: %s", pass.name, verified.message());
      }
      if (observer_) observer_(pass, graph, time);
    }
    return OkStatus();
  });
}

}  // namespace kiln

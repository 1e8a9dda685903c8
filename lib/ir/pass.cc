#include "kiln/ir/pass.h"

namespace kiln {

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

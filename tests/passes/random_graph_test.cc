// Patterns meet in ways that no written test foresees. Random graphs must keep their meaning through all of them.
#include "random_graph.h"

#include "kiln/ir/evaluate.h"
#include "kiln/ir/print.h"

namespace kiln::test {

TEST_CASE("random graphs give the same results after every pass and on the CPU") {
  for (int trial = 0; trial < 1500; ++trial) {
    const RandomGraph random;
    const Graph& graph = random.g.graph;
    CAPTURE(trial, ToText(graph));
    const std::vector inputs = {RandomGraph::SmallNumbers(InputInfo(graph)[0].type.shape)};
    const std::vector<Tensor> expected = Must(Evaluate(graph, inputs));
    const CompileHooks hooks{.on_pass = [&](const Pass& pass, const Graph& current, std::chrono::nanoseconds) {
      CAPTURE(pass.name, ToText(current));
      ExpectClose(Must(Evaluate(current, inputs)), expected, 0);
    }};
    ExpectClose(RunFile(Must(Compile(graph.Clone(), {}, hooks)).bytes, inputs), expected, 0);
  }
}

}  // namespace kiln::test

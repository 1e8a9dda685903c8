#include "kiln/base/cancellation.h"

#include "support.h"

namespace kiln::test {
namespace {

Graph TwoLayers() {
  TestGraph g;
  g.Out(g.Conv(g.Relu(g.Conv(g.In({1, 3, 8, 8}, Layout::kNchw), 4, Same(3))), 4, Same(1)));
  return std::move(g.graph);
}

}  // namespace

// Under LeakSanitizer this also shows that unwinding frees everything.
TEST_CASE("a compile can be cancelled at any poll") {
  const CompileOptions options = Options({{"target", GENERATE("cpu", "k210")}, {"jobs", "1"}});
  const Graph graph = TwoLayers();
  CompileHooks hooks = CalibrateOn({RandomInputs(graph)});
  size_t polls = 0, cancel_at = SIZE_MAX;
  hooks.is_cancelled = [&] { return polls++ >= cancel_at; };
  Must(Compile(graph.Clone(), options, hooks));

  const size_t total = polls;
  for (cancel_at = 0; cancel_at < total; cancel_at += 1 + total / 50) {
    polls = 0;
    CHECK(absl::IsCancelled(Compile(graph.Clone(), options, hooks).status()));
    CHECK(polls == cancel_at + 1);
  }
}

TEST_CASE("a run inside cancelled work stops between its steps") {
  const std::vector<Tensor> inputs = RandomInputs(TwoLayers());
  const Artifact artifact =
      Must(Compile(TwoLayers(), Options({{"target", GENERATE("cpu", "k210")}}), CalibrateOn({inputs})));
  const Program program = Must(Program::Load(artifact.bytes));
  Session session = Must(program.CreateSession());
  int steps = 0;
  const auto run = [&] { return session.Run(inputs, [&](const auto&...) { ++steps; }); };
  CHECK(absl::IsCancelled(Cancellable([&] { return steps > 0; }, run).status()));
  CHECK(steps == 1);
}

}  // namespace kiln::test

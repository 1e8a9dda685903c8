// Branches and loops in a compiled program: what runs, what fails, and what bounds them.
#include "generated_source.h"
#include "kiln/runtime/kiln_file.h"

namespace kiln::test {
namespace {

Value* Typed(TestGraph& g, DType dtype) { return Must(g.graph.AddInput(std::string(Name(dtype)), {dtype})); }

// Doubles a number while it is below 100, `repeats` times over. From 0 it never ends.
Graph Doubling(int64_t repeats) {
  const auto is_small = [](TestGraph& g, Value* x) {
    return g.Add(Compare{Compare::Kind::kLess}, {x, g.Const(Floats({}, {100}))});
  };
  TestGraph inner, outer, g;
  Typed(inner, DType::kInt64), Typed(inner, DType::kBool);
  Value* twice = inner.Add(Binary{Binary::Kind::kMul}, {inner.In({}), inner.Const(Floats({}, {2}))});
  inner.Out(is_small(inner, twice));
  inner.Out(twice);

  Typed(outer, DType::kInt64);
  Value* x = outer.In({});
  outer.Out(outer.Add(Loop{Subgraph(std::move(inner.graph)), 2}, {is_small(outer, x), x})->producer().result(1));
  g.Out(g.Add(Loop{Subgraph(std::move(outer.graph)), 0, repeats}, {g.In({})}));
  return std::move(g.graph);
}

}  // namespace

TEST_CASE("all the loops of a run share one limit on their iterations") {
  const auto [repeats, start] = GENERATE(table<int64_t, float>({{2, 0}, {10'000, 1e-33F}}));
  const Graph graph = Doubling(repeats);
  Session session = Must(Must(Program::Load(Seed(Must(Compile(graph.Clone())).bytes))).CreateSession());
  GeneratedSource source(graph, {});
  ExpectError(session.Run(std::vector{Floats({}, {start})}), {"1048576 iterations"});
  source.Run(std::vector{Floats({}, {start})}, 2);

  const std::vector three = {Floats({}, {3})}, expected = {Floats({repeats}, std::vector<float>(repeats, 192))};
  CHECK(Must(session.Run(three)) == expected);
  CHECK(source.Run(three) == expected);
}

TEST_CASE("a damaged loop is refused, or stays in its memory and ends") {
  const Plan plan = Must(ReadKilnFile(Must(Compile(Doubling(2))).bytes));
  int refused = 0;
  const auto run_with = [&](size_t step, const std::function<void(Control&)>& change) {
    Plan changed = plan;
    change(*changed.steps[step].control);
    const StatusOr<Program> program = Program::Load(WriteKilnFile(changed));
    refused += program.ok() ? 0 : 1;
    if (program.ok()) Must(program->CreateSession()).Run(std::vector{Floats({}, {3})}).IgnoreError();
  };
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    if (!plan.steps[step].control) continue;
    for (const int64_t value : {int64_t{-1}, int64_t{0}, int64_t{1000}, INT64_MAX}) {
      run_with(step, [&](Control& control) { control.steps = value; });
      run_with(step, [&](Control& control) { control.trips = value, control.condition = {}; });
      run_with(step, [&](Control& control) { control.ForEachBuffer([&](Buffer& buffer) { buffer.bytes = value; }); });
      run_with(step, [&](Control& control) { control.index.offset = value; });
    }
  }
  CHECK(refused >= 20);
}

TEST_CASE("only the branch that is taken runs") {
  TestGraph looks_up, passes_on, g;
  looks_up.Out(looks_up.Add(Gather{0}, {looks_up.Const(Floats({2}, {5, 6})), Typed(looks_up, DType::kInt64)}));
  passes_on.Out(passes_on.Add(Convert{}, {Typed(passes_on, DType::kInt64)}));
  const bool has_both = GENERATE(true, false);
  const If choice{Subgraph(std::move(looks_up.graph)), has_both ? Subgraph(std::move(passes_on.graph)) : Subgraph(),
                  has_both ? "" : "its shapes do not fit"};
  g.Out(g.Add(choice, {Typed(g, DType::kBool), Typed(g, DType::kInt64)}));

  Session session = Must(Must(Program::Load(Seed(Must(Compile(g.graph.Clone())).bytes))).CreateSession());
  const auto run = [&](float condition, int64_t index) {
    return session.Run(std::vector{CastTo(Floats({}, {condition}), DType::kBool), Tensor::Of<int64_t>({}, {index})});
  };
  CHECK(Must(run(1, 1))[0] == Floats({}, {6}));
  CHECK_FALSE(run(1, 7).ok());
  if (has_both) CHECK(Must(run(0, 7))[0] == Floats({}, {7}));
  if (!has_both) ExpectError(run(0, 7), {"its shapes do not fit"});
}

TEST_CASE("a target without loops refuses one whose trip count depends on the inputs") {
  ExpectError(Compile(Doubling(2), Options({{"target", "k210"}})), {"(loop)", "--constant"});
}

}  // namespace kiln::test

// Row bands, the order of steps, and --memory-limit.
#include "targets/cpu_check.h"

namespace kiln::test {
namespace {

int64_t MainBytes(const Artifact& artifact) { return artifact.info.memory[0].bytes; }

// Inverted residual blocks, whose widest maps are inside them.
Graph Blocks(int64_t height, int64_t width, int64_t size) {
  TestGraph g;
  Value* x = g.Conv(g.In({1, 3, height, width}, Layout::kNchw), 8, Same(3, 2));
  for (const int64_t stride : {1, 2, 1}) {
    Value* wide = g.Relu(g.Conv(g.Relu(g.Conv(x, 48, Same(1))), 48, Same(size, stride, 48)));
    Value* narrow = g.Conv(wide, 8, Same(1));
    x = stride == 1 ? g.Sum(x, narrow) : narrow;
  }
  g.Out(x, Layout::kNchw);
  return std::move(g.graph);
}

}  // namespace

TEST_CASE("row bands need far less memory, and change no bit") {
  const bool quantized = GENERATE(false, true);
  for (int round = 0; round < 6; ++round) {
    const Graph graph = Blocks(RandomInt(70, 100), RandomInt(20, 60), round % 2 == 0 ? 3 : 5);
    const std::vector<Tensor> inputs = RandomInputs(graph);
    const CompileHooks hooks = quantized ? CalibrateOn({inputs}) : CompileHooks{};
    const Artifact fast = Must(Compile(graph.Clone(), {}, hooks));
    const Artifact small = Must(Compile(graph.Clone(), Options({{"optimize", "memory"}}), hooks));
    CHECK(MainBytes(small) < MainBytes(fast));
    CHECK(std::ranges::count(KernelsOf(small), "bands") > 0);
    for (const kernels::InstructionSet& set : kernels::UsableInstructionSets()) {
      CHECK(RunFile(small.bytes, inputs, {set.name}) == RunFile(fast.bytes, inputs, {set.name}));
    }
    ExpectSameOnThreads(small.bytes, inputs);
  }
}

TEST_CASE("a memory limit is met, or the layers in its way are named") {
  const Graph graph = Blocks(96, 64, 3);
  const std::vector<Tensor> inputs = RandomInputs(graph);
  const Artifact fast = Must(Compile(graph.Clone()));
  const int64_t least = MainBytes(Must(Compile(graph.Clone(), Options({{"optimize", "memory"}}))));
  const auto within = [&](int64_t limit) {
    return Compile(graph.Clone(), Options({{"memory-limit", std::to_string(limit)}}));
  };
  for (int64_t part = 0; part <= 4; ++part) {
    const int64_t limit = least + (MainBytes(fast) - least) * part / 4;
    const Artifact artifact = Must(within(limit));
    CHECK(MainBytes(artifact) <= limit);
    CHECK(RunFile(artifact.bytes, inputs) == RunFile(fast.bytes, inputs));
  }
  ExpectError(within(least / 2), {"conv2d", "memory-limit"});
}

TEST_CASE("branches run one after the other, in whatever order the model lists their layers") {
  constexpr int64_t kWideBytes = 4096 * 4;
  TestGraph g;
  Value* x = g.In({1, 8});
  std::vector<Value*> branches(6);
  for (Value*& branch : branches) branch = g.Add(Dense{}, {x, g.RandomConst({4096, 8}), g.RandomConst({4096})});
  for (Value*& branch : branches) branch = g.Add(Softmax{1}, {branch});
  for (Value* branch : branches) g.Out(g.Add(Dense{}, {branch, g.RandomConst({2, 4096}), g.RandomConst({2})}));
  CHECK(MainBytes(CheckFloats(g)) < 3 * kWideBytes);
}

}  // namespace kiln::test

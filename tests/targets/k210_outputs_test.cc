// Outputs that stay bytes, and what a kmodel leaves to its caller after them.
#include "generated_source.h"
#include "kiln/driver/caller_steps.h"
#include "kiln/pipeline/info.h"
#include "targets/kpu/kpu_support.h"

namespace kiln::test {
namespace {

std::vector<Tensor> RunWith(StatusOr<Program> (*steps)(const Program&), ByteView file, Tensors inputs) {
  return Must(Must(Must(steps(Must(Program::Load(file)))).CreateSession()).Run(inputs));
}

}  // namespace

TEST_CASE("a kmodel's outputs can stay bytes, with the same values") {
  TestGraph g;
  Value* x = g.Relu(g.Conv(g.In({1, 3, 12, 12}), 8, Same(3)));
  g.Out(g.Conv(x, 5, Same(1)));
  g.Out(g.Add(Reshape{{1, 6 * 144}}, {g.Relu(g.Conv(x, 6, Same(1)))}));
  const std::string format = GENERATE("kmodel-v3", "kmodel-v4");
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const KpuRun floats(g.graph, Options({{"format", format}}), inputs);
  const KpuRun bytes(g.graph, Options({{"format", format}, {"quantize-output", "true"}}), inputs);
  for (size_t i = 0; i < 2; ++i) {
    REQUIRE(bytes.simulated[i].dtype() == DType::kUInt8);
    ExpectClose(Dequantize(bytes.simulated[i]), floats.simulated[i], 1e-6);
  }
  CHECK(bytes.Bytes("main") < floats.Bytes("main") / 3);
}

TEST_CASE("a detector's kmodel ends at its heads, and finds what its whole graph does") {
  TestGraph g;
  Value* x = g.Relu(g.Conv(g.In({1, 3, 16, 24}, Layout::kNchw), 8, Same(3, 2)));
  const bool has_softmax = GENERATE(false, true);
  std::vector<Value*> grids;
  for (int i = 0; i < 2; ++i, x = g.Conv(x, 8, Same(3, 2))) {
    Value* classes = g.Conv(x, 3, Same(1));
    classes = has_softmax ? g.Add(Softmax{1}, {classes}) : g.Add(Unary{Unary::Kind::kSigmoid}, {classes});
    Value* cells = g.Add(
        Concat{1}, {g.Conv(x, 4, Same(1)), g.Add(Unary{Unary::Kind::kSigmoid}, {g.Conv(x, 1, Same(1))}), classes});
    grids.push_back(g.Add(Reshape{{1, 8, x->shape()[2] * x->shape()[3]}}, {cells}));
  }
  g.Out(g.Add(Transpose{{0, 2, 1}}, {g.Add(Concat{2}, grids)}));
  g.graph.EraseDeadNodes();
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const KpuRun cut(
      g.graph, Options({{"detect", "box,objectness,classes"}, {"strides", "2,4"}, {"score-threshold", "0"}}), inputs);
  REQUIRE(cut.simulated.size() == 6);
  for (const Tensor& head : cut.simulated) CHECK(head.dtype() == DType::kUInt8);

  const Tensor whole = RunWith(kiln::WithTail, cut.artifact.bytes, inputs)[0];
  CHECK(Error({&whole, 1}, Must(Evaluate(g.graph, inputs))).largest < 0.02);
  const std::vector<Tensor> records = RunWith(WithCallerSteps, cut.artifact.bytes, inputs);
  REQUIRE(records[1].values<int32_t>()[0] == 96 + 24);
  for (int64_t i = 0; i < 96 + 24; ++i) {
    const auto record = records[0].values<float>().subspan(8 * i, 8);
    const auto cell = whole.values<float>().subspan(8 * static_cast<size_t>(96 * record[2] + record[3]), 8);
    CHECK(record[0] == Approx(cell[4] * std::ranges::max(cell.subspan(5))));
    CHECK(std::ranges::equal(record.subspan(4), cell.first(4),
                             [](float a, float b) { return a == Approx(b).margin(1e-6); }));
  }
}

TEST_CASE("an arg-max, a comparison and a selection after a kmodel are its caller's") {
  TestGraph g;
  Value* scores = g.Conv(g.Relu(g.Conv(g.In({1, 3, 12, 12}), 8, Same(3))), 5, Same(1));
  Value* limit = g.Const(Floats({1, 1, 1, 1}, {0.1F}));
  g.Out(g.Add(TopIndices{1}, {scores}));
  g.Out(g.Add(Select{}, {g.Add(Compare{Compare::Kind::kLess}, {limit, scores}), scores, limit}));
  g.Out(scores);
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const std::string bytes = GENERATE("false", "true");
  const KpuRun run(g.graph, Options({{"output-name", "net.kmodel"}, {"quantize-output", bytes}}), inputs);
  CHECK(Must(PipelineInfo::Of(run.artifact.info)).steps.size() == 3);

  const std::vector<Tensor> given = RunWith(WithCallerSteps, run.artifact.bytes, inputs);
  CHECK(Error({&given[2], 1}, std::array{Must(Evaluate(g.graph, inputs))[2]}).largest < 0.02);
  const std::span<const float> values = given[2].values<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    CHECK(given[1].values<float>()[i] == std::max(values[i], 0.1F));
    CHECK(values[i] <= values[given[0].values<int64_t>()[i % 144] * 144 + i % 144]);
  }

  const TempDir dir;
  Must(WriteArtifact(run.artifact, dir / "net.kmodel"));
  Must(WriteArtifact(run.artifact, dir / "net.kmodel"));
  CHECK_THAT(dir.List(), Catch::UnorderedEquals<std::string>({"net.kmodel", "net_tail.cpp", "net_tail.h"}));
  Succeeded(SpawnCompiler({"-std=c++17", "-fsyntax-only", dir / "net_tail.cpp"}));
}

TEST_CASE("an op that the K210 lacks is still refused before a layer") {
  TestGraph g;
  Value* x = g.Conv(g.In({1, 3, 8, 8}), 4, Same(3));
  Value* zero = g.Const(Floats({1, 1, 1, 1}, {0.25F}));
  g.Out(g.Conv(g.Add(Select{}, {g.Add(Compare{Compare::Kind::kLess}, {x, zero}), zero, g.Sum(x, x)}), 4, Same(3)));
  ExpectError(Compile(std::move(g.graph), {.target = "k210"}), {"cannot run", "compare"});
}

}  // namespace kiln::test

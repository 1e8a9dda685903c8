// Kmodels that use both of the K210's devices, run by the simulator, against the float graph.
#include "targets/kpu/kpu_support.h"

namespace kiln::test {

TEST_CASE("data that moves on the CPU between KPU layers stays in uint8") {
  TestGraph g;
  Value* x = g.In({1, 4, 6, 6});
  Value* joined = g.Add(Concat{3}, {g.Relu(g.Conv(x, 4, Same(3))), g.Conv(x, 4, Same(1))});
  Value* moved = g.Add(Pad{{0, 1, 0, 0}, {0, 0, 1, 0}, 0.5}, {g.Add(Slice::Reversing(joined->shape(), 2), {joined})});
  g.Out(g.Conv(g.Add(Transpose{{0, 1, 3, 2}}, {moved}), 3, Same(3)));
  CHECK_THAT(StepsOf(CheckExact(g).artifact.info),
             Catch::Contains("kpu:copy cpu:concat cpu:slice cpu:pad cpu:transpose kpu:upload"));
}

TEST_CASE("a kmodel takes NCHW pixels and gives NCHW floats, with mean, std and BGR compiled in") {
  const bool per_channel = GENERATE(false, true);
  const CompileOptions options{.target = "k210",
                               .mean = per_channel ? std::vector<float>{90, 120, 150} : std::vector<float>{100},
                               .deviation = per_channel ? std::vector<float>{50, 60, 70} : std::vector<float>{64},
                               .bgr = true};
  TestGraph g;
  Value* conv = g.Conv(g.Add(Transpose{NhwcToNchw()}, {g.In({1, 6, 10, 3}, Layout::kNhwc)}), 5, Same(3));
  g.Out(g.Add(Transpose{NchwToNhwc()}, {conv}), Layout::kNhwc);

  const Tensor rgb = Random({DType::kUInt8, {1, 6, 10, 3}});
  Tensor real(TensorType{.shape = rgb.shape()});
  for (int64_t i = 0; i < real.size(); ++i) {
    const size_t c = per_channel ? i % 3 : 0;
    real.mutable_values<float>()[i] =
        (static_cast<float>(rgb.bytes()[i / 3 * 3 + 2 - i % 3]) - options.mean[c]) / options.deviation[c];
  }
  const Artifact artifact = Must(Compile(g.graph.Clone(), options, CalibrateOn({{rgb}})));
  ExpectClose(RunFile(artifact.bytes, std::vector{Transposed(rgb, NhwcToNchw())})[0],
              Transposed(Must(Evaluate(g.graph, std::vector{real}))[0], NhwcToNchw()), 0.02);
  CHECK(artifact.info.inputs[0].layout == Layout::kNchw);
  CHECK_THAT(StepsOf(artifact.info), Catch::Matches("(kpu:conv2d )+kpu:copy cpu:convert"));
}

TEST_CASE("a normalised image can leave the KPU") {
  TestGraph g;
  g.Out(g.Add(Softmax{3}, {g.In({1, 1, 8, 8}, Layout::kNchw)}));
  const std::vector pixels = {Random({DType::kUInt8, {1, 1, 8, 8}})};
  const Artifact on_cpu = Must(Compile(g.graph.Clone(), {.normalize = "0to1"}));
  ExpectClose(KpuRun(g.graph, {.normalize = "0to1"}, pixels).simulated, RunFile(on_cpu.bytes, pixels), 1e-5);
}

TEST_CASE("a stripped kmodel runs with flat outputs") {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 2, 4, 4}), 3, Same(3)));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const KpuRun full(g.graph, {}, inputs);
  const KpuRun stripped(g.graph, {.target_options = {{"strip", "true"}}}, inputs);
  CHECK(AsText(full.artifact.bytes).starts_with(AsText(stripped.artifact.bytes)));
  CHECK(Must(Program::Load(full.artifact.bytes)).info().steps == full.artifact.info.steps);
  CHECK(stripped.simulated[0] == full.simulated[0].ViewAs({.shape = {1, 48}}));
}

}  // namespace kiln::test

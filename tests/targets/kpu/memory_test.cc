// Networks at and beyond the edge of the K210's memories.
#include "targets/kpu/kpu_support.h"

namespace kiln::test {
namespace {

const CompileOptions kPixels = {.normalize = "0to1"};

// The reference evaluator takes too long on these, so the CPU target stands in for it.
KpuRun CheckOnPixels(const TestGraph& g) {
  const std::vector pixels = {
      Random({DType::kUInt8, g.graph.inputs()[0]->result()->shape(), Quantization::PerTensor(1, 0)})};
  KpuRun run(g.graph, {.normalize = "0to1", .target_options = {{"firmware", "sdk"}}}, pixels);
  CHECK(Error(run.simulated, RunFile(Must(Compile(g.graph.Clone(), kPixels)).bytes, pixels)).rms < 3 * kStep);
  return run;
}

// Keeps a float output small enough for main RAM.
Value* Shrunk(TestGraph& g, Value* value) { return g.Conv(value, 2, Same(1)); }

}  // namespace

TEST_CASE("kpu memory: maps that fit only if placed at both ends") {
  TestGraph g;
  g.Out(Shrunk(g, g.Conv(g.Conv(g.In({1, 32, 128, 128}, Layout::kNchw), 40, Same(1)), 64, Same(1))));
  const KpuRun run = CheckOnPixels(g);
  CHECK(run.stays_on_kpu);
  CHECK(run.Memory("kpu").lower_bound == 1664 * 1024);
  CHECK(run.Bytes("kpu") <= k210::kKpuRamBytes);
}

TEST_CASE("kpu memory: a result that does not fit beside its input is made in tiles") {
  TestGraph g;
  g.Out(Shrunk(g, g.Relu(g.Conv(g.In({1, 3, 240, 240}, Layout::kNchw), 32, {Window::Square({3})}))));
  const KpuRun run = CheckOnPixels(g);
  for (const StepInfo& step : run.artifact.info.steps) CHECK((step.device == "kpu" || step.op != "conv2d"));
}

TEST_CASE("kpu memory: with a pool after it, that result is never whole") {
  TestGraph g;
  Value* x = g.Relu(g.Conv(g.In({1, 3, 240, 240}, Layout::kNchw), 32, {Window::Square({3})}));
  g.Out(Shrunk(g, g.Add(Pool2D{Pool2D::Kind::kMax, Window::Square({2, 2})}, {x})));
  CHECK(CheckOnPixels(g).stays_on_kpu);
}

TEST_CASE("kpu memory: an expanded map is strided a few channels at a time") {
  TestGraph g;
  Value* expanded = g.Relu(g.Conv(g.In({1, 16, 112, 112}, Layout::kNchw), 96, Same(1)));
  g.Out(Shrunk(g, g.Conv(expanded, 96, {Window::Square({3, 2, 1, 0, 1}), 96})));
  CHECK(CheckOnPixels(g).stays_on_kpu);
}

TEST_CASE("kpu memory: the result before a stride is never held whole") {
  TestGraph g;
  const int64_t side = GENERATE(256, 255);  // SAME as TensorFlow pads it, and VALID.
  g.Out(Shrunk(g, g.Conv(g.In({1, 3, side, side}, Layout::kNchw), 32, {Window::Square({3, 2, 1, 0, 1 - side % 2})})));
  const KpuRun run = CheckOnPixels(g);
  CHECK(run.stays_on_kpu);
  CHECK(run.Bytes("kpu") < 32 * 256 * 256 / 2);
}

TEST_CASE("kpu memory: a skip connection waits in main memory while KPU RAM is full") {
  TestGraph g;
  Value* skip = g.Relu(g.Conv(g.In({1, 3, 128, 128}, Layout::kNchw), 40, Same(1)));
  Value* deep = g.Conv(g.Relu(g.Conv(g.Relu(g.Conv(skip, 48, Same(1))), 56, Same(1))), 8, Same(1));
  g.Out(Shrunk(g, g.Add(Concat{1}, {skip, deep})));
  const KpuRun run = CheckOnPixels(g);
  CHECK(run.layers.size() == 5);
  CHECK(run.Bytes("main") >= 40 * 128 * 128);
}

TEST_CASE("kpu memory: an operand that has waited comes back only when the other is ready") {
  TestGraph g;
  Value* x = g.Conv(g.In({1, 3, 120, 160}, Layout::kNchw), 16, Same(1));
  g.Out(Shrunk(g, g.Sum(x, g.Conv(g.Relu(g.Conv(x, 64, Same(1))), 16, Same(5, 1, 16)))));
  CheckOnPixels(g);
}

TEST_CASE("kpu memory: a concat that nearly fills KPU RAM can still leave it") {
  TestGraph g;
  Value* x = g.Conv(g.In({1, 3, 192, 256}, Layout::kNchw), 16, Same(1));
  Value* flipped = g.Add(Slice::Reversing({1, 22, 192, 256}, 2), {g.Conv(x, 22, Same(1))});
  g.Out(Shrunk(g, g.Relu(g.Conv(g.Add(Concat{1}, {flipped, x}), 16, Same(1)))));
  CheckOnPixels(g);
}

TEST_CASE("kpu memory: the input, too, can wait there") {
  TestGraph g;
  Value* x = g.In({1, 32, 128, 128}, Layout::kNchw);
  Value* deep = g.Conv(g.Relu(g.Conv(g.Relu(g.Conv(x, 48, Same(1))), 56, Same(1))), 2, Same(1));
  g.Out(g.Sum(deep, Shrunk(g, x)));
  CHECK(CheckOnPixels(g).Bytes("main") >= 32 * 128 * 128);
}

TEST_CASE("kpu memory: a kmodel runs in exactly the main memory that it states, and not in less") {
  TestGraph g;
  g.Out(g.Add(Softmax{1}, {g.Conv(g.In({1, 3, 9, 9}), 5, Same(3, 2))}));
  KpuRun run(g.graph);
  const k210::Kmodel model = Must(k210::DecodeKmodel(run.artifact.bytes));
  CHECK(model.main_bytes == run.Bytes("main"));
  const auto smaller = static_cast<uint32_t>(model.main_bytes - 8);
  std::memcpy(&run.artifact.bytes[20], &smaller, sizeof(smaller));  // Both versions have the size here.
  CHECK_FALSE(Program::Load(run.artifact.bytes).ok());
}

TEST_CASE("kpu memory: what cannot fit is refused before calibration, with the layer and the bytes") {
  TestGraph g;
  std::vector<std::string> parts = {"main RAM", "5242880"};
  SECTION("an output") {
    g.Out(g.Conv(g.In({1, 3, 240, 240}), 32, {Window::Square({3})}));
    parts.push_back(Formatted("%d for output 'y0' as floats", 32 * 238 * 238 * 4));
  }
  SECTION("a result") {
    g.Out(g.Conv(g.Conv(g.In({1, 3, 240, 240}), 128, Same(3), "culprit"), 1, Same(3)));
    parts.insert(parts.end(), {"'culprit'", std::to_string(128 * 240 * 240)});
  }
  SECTION("weights") {
    g.Out(g.Conv(g.In({1, 800, 4, 4}), 800, Same(3), "culprit"));
    parts.insert(parts.end(), {"'culprit'", std::to_string(800 * 800 * 9)});
  }
  CompileHooks hooks{.sample_count = 1};
  hooks.sample = [](size_t) -> StatusOr<std::vector<Tensor>> { return Invalid("calibration began"); };
  ExpectError(Compile(std::move(g.graph), {.target = "k210"}, hooks), parts);
}

TEST_CASE("kpu memory: float weights that cannot fit are refused with their layer") {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 400, 4, 4}), 400, Same(3), "culprit"));
  ExpectError(Compile(std::move(g.graph), {.target = "k210"}), {"'culprit'", std::to_string(400 * 400 * 9 * 4)});
}

}  // namespace kiln::test

// What a kmodel's bytes go to, and giving up time for fewer.
#include "targets/kpu/kpu_support.h"

namespace kiln::test {
namespace {

TestGraph LargeDepthwiseKernels() {
  TestGraph g;
  Value* x = g.Conv(g.In({1, 3, 14, 14}), 96, Same(3));
  for (const char* name : {"first", "second"}) x = g.Relu(g.Conv(x, 96, Same(5, 1, 96), name));
  g.Out(g.Conv(x, 8, Same(1)));
  return g;
}

int64_t RamBytes(const KpuRun& run) { return std::ssize(run.artifact.bytes) + run.Bytes("main"); }

double Microseconds(const KpuRun& run) {
  double total = 0;
  for (const StepInfo& step : run.artifact.info.steps) total += step.estimated_us.value_or(0);
  return total;
}

}  // namespace

TEST_CASE("kpu size: a smaller budget takes a slower plan with the same results") {
  const TestGraph g = LargeDepthwiseKernels();
  const KpuRun fast = CheckExact(g);
  const KpuRun smallest(g.graph, Options({{"optimize", "memory"}}));
  CHECK(smallest.Against(g.graph).rms < 3 * kStep);  // It is not exact: the CPU's filters are rounded to shared scales.
  CHECK(fast.stays_on_kpu);
  CHECK(RamBytes(smallest) < RamBytes(fast) / 2);

  const int64_t budget = RamBytes(fast) * 9 / 10;
  const KpuRun fitted = CheckExact(g, Options({{"ram-budget", std::to_string(budget)}}));
  CHECK(RamBytes(fitted) <= budget);
  CHECK(fitted.stays_on_kpu);
  CHECK(Microseconds(fitted) < Microseconds(smallest));
}

TEST_CASE("kpu size: convolutions that go to the CPU stay in bytes") {
  const auto [outputs, conv] = GENERATE(table<int64_t, Conv2D>({
      {48, Same(7, 1, 48)},
      {48, Same(7, 2, 48)},
      {48, {{{9, 1, 1, 4, 4}, {}}, 48, Range{-0.5, 0.5}}},
      {8, {{{7, 1, 3, 9, 9}, {9, 1, 3, 12, 12}}, 4}},
  }));
  const bool has_function = GENERATE(false, true);
  TestGraph g;
  Value* x = g.Conv(g.Conv(g.In({1, 3, 10, 12}), 48, Same(3)), outputs, conv);
  g.Out(g.Conv(has_function ? g.Add(Unary{Unary::Kind::kHardSwish}, {x}) : x, 8, Same(1)));
  const KpuRun run(g.graph, Options({{"optimize", "memory"}, {"format", "kmodel-v4"}}));
  CHECK(run.Against(g.graph).largest < 0.03);
  const auto operations = Must(k210::DecodeKmodel(run.artifact.bytes)).operations;
  CHECK(std::ranges::count(operations, "quantized_conv2d", &k210::Operation::name) > 0);
}

TEST_CASE("kpu size: the steps' bytes are the file's, and a refusal names the largest layer") {
  const TestGraph g = LargeDepthwiseKernels();
  const KpuRun run(g.graph, Options({{"strip", "true"}}));
  int64_t bytes = 0;
  for (const auto& layer : FileBytesByLayer(run.artifact.info)) bytes += layer.second;
  CHECK(std::ssize(run.artifact.bytes) - bytes < 128);  // The header.
  CHECK(bytes < std::ssize(run.artifact.bytes));

  const CompileOptions options =
      Options({{"target", "k210"}, {"format", "kmodel-v3"}, {"ram-budget", "40000"}, {"skip-method", "check"}});
  ExpectError(Compile(g.graph.Clone(), options, CalibrateOn({run.inputs, RandomInputs(g.graph)})),
              {"the largest part is", "for layer 'first'"});
}

TEST_CASE("kpu size: many small channels are put in order by the CPU") {
  constexpr int64_t kChannels = 512;
  TestGraph g;
  Take shuffle{1, {}};
  for (int64_t c = 0; c < kChannels; ++c) shuffle.indices.push_back(c * 197 % kChannels);
  Value* x = g.Add(shuffle, {g.Conv(g.In({1, 3, 4, 4}), kChannels, Same(1))});
  g.Out(g.Conv(x, kChannels, Same(3, 1, kChannels)));
  const KpuRun run = CheckExact(g);
  CHECK(run.artifact.info.steps.size() < 12);
  CHECK(std::ranges::count(run.artifact.info.steps, "take", &StepInfo::op) == 1);
}

TEST_CASE("kpu size: a large dilated kernel in groups is planned") {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 24, 40, 56}), 8, {{{7, 1, 3, 9, 9}, {9, 1, 3, 12, 12}}, 4}));
  CHECK(CheckExact(g).stays_on_kpu);
}

}  // namespace kiln::test

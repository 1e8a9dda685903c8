#include "kiln/runtime/kiln_file.h"

#include <set>
#include <thread>

#include "kernels/typed.h"
#include "support.h"

namespace kiln::test {
namespace {

// One step of each kernel.
Artifact EveryKernel() {
  TestGraph g;
  Value* conv = g.Conv(g.Conv(g.In({1, 3, 5, 5}, Layout::kNchw), 4, Same(3)), 4, Same(3, 1, 4));
  Value* pooled = g.Add(Pool2D{Pool2D::Kind::kMax, Same(3, 2).window}, {conv});
  Value* reduced = g.Add(Reduce{Reduce::Kind::kMean, {2}}, {g.Add(Unary{Unary::Kind::kTanh}, {pooled})});
  g.Out(g.Add(Softmax{1}, {g.Sum(reduced, pooled)}));

  Value* rows = g.Add(Reshape{{2, 2, 3}}, {reduced});
  Value* product = g.Add(MatMul{}, {g.Add(LayerNorm{2, 0.1F}, {rows}), g.Add(Reshape{{2, 3, 2}}, {reduced})});
  Value* ranks = g.Add(TopIndices{2, 2}, {g.Add(Resample{2, 2, {0, 1, 1, 1}, {1, 2, 3, 4}}, {product})});
  Value* picked = g.Add(Gather{2}, {rows, g.Add(Binary{Binary::Kind::kMul}, {ranks, ranks})});
  g.Out(g.Add(Select{}, {g.Add(Compare{}, {picked, picked}), picked, picked}));
  g.Out(g.Add(Convert{DType::kInt16}, {g.Rounded(g.Add(Convert{}, {product}), 0.1F, 0, DType::kInt16)}));

  Value* bytes = g.Rounded(g.Add(Convert{}, {pooled}), 0.02F);
  Value* filtered = g.QuantizedConv(g.QuantizedConv(bytes, 4, Same(3), 0.02F), 4, Same(3, 1, 4), 0.02F);
  Value* sum = g.Rounded(g.Sum(g.Rounded(g.Add(Pool2D{}, {filtered}), 0.03F), bytes), 0.04F);
  g.Out(g.Rounded(g.Add(Unary{Unary::Kind::kTanh}, {sum}), 0.01F));
  return Must(Compile(std::move(g.graph), {.normalize = "0to1"}));
}

}  // namespace

TEST_CASE("a .kiln file reads back as the plan that was written") {
  const Artifact artifact = EveryKernel();
  const Plan plan = Must(ReadKilnFile(artifact.bytes));
  CHECK(plan.info == artifact.info);
  CHECK(WriteKilnFile(plan) == artifact.bytes);
}

TEST_CASE("a truncation or a changed byte anywhere in a .kiln file is detected") {
  const Bytes file = EveryKernel().bytes;
  for (size_t i = 0; i < file.size(); i += i < 64 ? 1 : 7) {
    CAPTURE(i);
    Bytes damaged = file;
    damaged[i] ^= 1;
    REQUIRE_FALSE(Program::Load(damaged).ok());
    REQUIRE_FALSE(Program::Load(ByteView(file).first(i)).ok());
  }
  Bytes newer = file;
  newer[8] = 2;
  ExpectError(Program::Load(newer), {"version 2", "newer Kiln"});
}

TEST_CASE("a .kiln file with a right checksum still cannot reach outside its buffers") {
  const Plan plan = Must(ReadKilnFile(EveryKernel().bytes));
  const auto load_with = [&](const std::function<void(Plan&)>& change) {
    Plan changed = plan;
    change(changed);
    return Program::Load(WriteKilnFile(changed));
  };
  ExpectError(load_with([](Plan& p) { p.info.memory[0].bytes -= 4; }), {"damaged"});
  ExpectError(load_with([](Plan& p) { p.steps[0].outputs[0].space = Buffer::kConstants; }), {"damaged"});
  ExpectError(load_with([](Plan& p) { p.steps[0].kernel = "other"; }), {"kernel 'other'"});
  ExpectError(load_with([](Plan& p) { p.info.steps[0].device = "other"; }), {"device 'other'"});

  std::set<std::string> kernels;
  const std::vector inputs = {Random(plan.info.inputs[0].type)};
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    kernels.insert(plan.steps[i].kernel);
    ExpectError(load_with([&](Plan& p) { p.steps[i].outputs[0].bytes -= 4; }), {"do not fit"});
    ExpectError(load_with([&](Plan& p) { p.steps[i].inputs[0].bytes -= 1; }), {"do not fit"});
    // Whatever arguments pass the checks must be safe to run, which the sanitizers confirm.
    for (size_t at = 0; at < plan.steps[i].arguments.size(); at += 4) {
      for (const int32_t value : {0, -1, 7, INT32_MAX, INT32_MIN}) {
        const auto program = load_with([&](Plan& p) { std::memcpy(&p.steps[i].arguments[at], &value, 4); });
        if (program.ok()) REQUIRE_FALSE(absl::IsInternal(Must(program->CreateSession()).Run(inputs).status()));
      }
    }
  }
  CHECK(kernels.size() == 25);
}

TEST_CASE("a step of a .kiln file cannot go over its buffers again and again") {
  const Plan plan = Must(ReadKilnFile(EveryKernel().bytes));
  const std::map<std::string, size_t> loops_at = {
      {"binary", offsetof(kernels::BinaryParams, loops)},
      {"compare", offsetof(kernels::TypedParams<kernels::CompareOp>, loops)},
      {"copy", offsetof(kernels::CopyParams, loops)},
      {"reduce", offsetof(kernels::ReduceParams, typed.loops)},
      {"select", offsetof(kernels::MaskedCopyParams, loops)},
  };
  for (const auto& [kernel, at] : loops_at) {
    CAPTURE(kernel);
    Plan changed = plan;
    const auto step = std::ranges::find(changed.steps, kernel, &Step::kernel);
    REQUIRE(step != changed.steps.end());
    auto loops = ByteReader(ByteView(step->arguments).subspan(at)).Read<kernels::Loops>();
    loops.size[kernels::kMaxLoops - 1] = 10'000;
    for (auto& strides : loops.stride) strides[kernels::kMaxLoops - 1] = 0;
    std::memcpy(&step->arguments[at], &loops, sizeof(loops));
    ExpectError(Program::Load(WriteKilnFile(changed)), {"do not fit"});
  }
}

TEST_CASE("a session refuses wrong inputs, and an unknown instruction set is named") {
  const Artifact artifact = EveryKernel();
  Session session = Must(Must(Program::Load(artifact.bytes)).CreateSession());
  ExpectError(session.Run({}), {"1 inputs, but 0"});
  ExpectError(session.Run(std::vector{Random({DType::kUInt8, {1, 5, 5, 3}})}), {"'x0'", "1x3x5x5"});
  ExpectError(Program::Load(artifact.bytes, {"mmx"}), {"'mmx'", "portable"});
}

TEST_CASE("sessions of one program run at once") {
  const Artifact artifact = EveryKernel();
  const Program program = Must(Program::Load(artifact.bytes));
  std::array<int, 4> matches{};
  {
    std::vector<std::jthread> threads;
    for (int& count : matches) {
      const std::vector inputs = {Random(artifact.info.inputs[0].type)};
      threads.emplace_back([&count, inputs, expected = RunFile(artifact.bytes, inputs),
                            session = Must(program.CreateSession())]() mutable {
        for (int run = 0; run < 500; ++run)
          count += session.Run(inputs).value_or(std::vector<Tensor>()) == expected ? 1 : 0;
      });
    }
  }
  CHECK(matches == std::array{500, 500, 500, 500});
}

}  // namespace kiln::test

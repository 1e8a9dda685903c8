#include "kiln/runtime/kiln_file.h"

#include <set>

#include "command.h"
#include "runtime/cpu/command.h"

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

// Calls change(fields, object) for each record of a step.
void ChangeRecords(Step& step, const std::function<void(std::span<const kernels::Field>, void*)>& change) {
  cpu::KernelCommand command = Must(cpu::KernelCommand::Decode(step.arguments));
  for (kernels::Kernel& kernel : command.kernels) change(kernel.fields(), kernel.parameters());
  for (cpu::BandedKernels& band : command.bands) {
    change(kernels::FieldsOf<kernels::BandLayer>(), &band.rows);
    for (kernels::Kernel& kernel : band.kernels) change(kernel.fields(), kernel.parameters());
  }
  step.arguments = command.Encode();
}

// Whatever arguments pass the checks must be safe to run, which the sanitizers confirm.
void RunWithEachFieldChanged(const Plan& plan, size_t index) {
  const std::vector inputs = {Random(plan.info.inputs[0].type)};
  for (size_t number = 0, count = 1; number < count; ++number) {
    for (const int32_t value : {0, -1, 7, INT32_MAX, INT32_MIN}) {
      Plan changed = plan;
      count = 0;
      ChangeRecords(changed.steps[index], [&](std::span<const kernels::Field> fields, void* object) {
        for (const kernels::Field& field : fields) {
          if (count++ == number) field.Write(object, value);
        }
      });
      const StatusOr<Program> program = Program::Load(WriteKilnFile(changed));
      if (program.ok()) REQUIRE_FALSE(absl::IsInternal(Must(program->CreateSession()).Run(inputs).status()));
    }
  }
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
  newer[8] = 3;
  ExpectError(Program::Load(newer), {"version 3", "newer Kiln"});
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
  ExpectError(load_with([](Plan& p) { p.steps[0].arguments = {1, 'x', 0}; }), {"kernel 'x'", "newer Kiln"});
  ExpectError(load_with([](Plan& p) { p.steps[0].arguments = {3, 'n', 'm', 's', 1, 1, 'x', 1, 0, 0, 0}; }),
              {"'x' = 1", "newer Kiln"});
  ExpectError(load_with([](Plan& p) { p.steps[0].target = "other"; }), {"device 'cpu'"});
  ExpectError(load_with([](Plan& p) { p.info.steps[0].device = "other"; }), {"device 'other'"});

  std::set<std::string> kernels;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    kernels.insert(plan.steps[i].kernel);
    ExpectError(load_with([&](Plan& p) { p.steps[i].outputs[0].bytes -= 4; }), {"do not fit"});
    ExpectError(load_with([&](Plan& p) { p.steps[i].inputs[0].bytes -= 1; }), {"do not fit"});
    RunWithEachFieldChanged(plan, i);
  }
  CHECK(kernels.size() == 28);
}

TEST_CASE("a step that runs in bands cannot reach outside its buffers") {
  TestGraph g;
  Value* map = g.Conv(g.Conv(g.In({1, 3, 24, 6}), 16, Same(3)), 16, Same(3, 1, 16));
  g.Out(g.Conv(g.Add(Pool2D{Pool2D::Kind::kMax, Same(3, 2).window}, {g.Add(Unary{Unary::Kind::kExp}, {map})}), 1,
               Same(1)));
  const Plan plan = Must(ReadKilnFile(Must(Compile(std::move(g.graph), Options({{"optimize", "memory"}}))).bytes));
  const auto step = std::ranges::find(plan.steps, "bands", &Step::kernel);
  REQUIRE(step != plan.steps.end());
  RunWithEachFieldChanged(plan, step - plan.steps.begin());
}

TEST_CASE("a step of a .kiln file cannot go over its buffers again and again") {
  const Plan plan = Must(ReadKilnFile(EveryKernel().bytes));
  for (const std::string kernel : {"binary", "compare", "copy", "reduce", "select"}) {
    CAPTURE(kernel);
    Plan changed = plan;
    const auto step = std::ranges::find(changed.steps, kernel, &Step::kernel);
    REQUIRE(step != changed.steps.end());
    ChangeRecords(*step, [&](std::span<const kernels::Field> fields, void* object) {
      REQUIRE(SetField(fields, object, kernel == "select" ? "if_true.size[7]" : "loops.size[7]", 10'000));
    });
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
    Threads threads;
    for (int& count : matches) {
      const std::vector inputs = {Random(artifact.info.inputs[0].type)};
      threads.Start([&count, inputs, expected = RunFile(artifact.bytes, inputs),
                     session = Must(program.CreateSession())]() mutable {
        for (int run = 0; run < 500; ++run)
          count += session.Run(inputs).value_or(std::vector<Tensor>()) == expected ? 1 : 0;
      });
    }
  }
  CHECK(matches == std::array{500, 500, 500, 500});
}

}  // namespace kiln::test

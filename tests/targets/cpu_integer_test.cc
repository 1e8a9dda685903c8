// `--arithmetic integer` and `--cpu` on the host. scripts/firmware checks every kernel against TFLite Micro itself.
#include "generated_source.h"
#include "targets/cpu_check.h"
#include "zoo.h"

namespace kiln::test {
namespace {

constexpr const char* kCpus[] = {"cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc"};

CompileOptions InIntegers() { return Options({{"arithmetic", "integer"}}); }

TensorType StoredType(DType dtype, Shape shape, float scale = 1, int32_t zero_point = 0) {
  return {dtype, std::move(shape), Quantization::PerTensor(scale, zero_point)};
}

Tensor StoredTensor(const TensorType& type, const std::vector<float>& integers) {
  return CastTo(Floats(type.shape, integers), type.dtype).ViewAs(type);
}

std::vector<float> RunStored(const TestGraph& g, const std::vector<float>& integers) {
  const Tensor input = StoredTensor(InputInfo(g.graph)[0].type, integers);
  const Tensor output = RunFile(Must(Compile(g.graph.Clone(), InIntegers())).bytes, {&input, 1})[0];
  return ToVector(output.ViewAs({output.dtype(), output.shape()}));
}

bool HasTag(const Artifact& artifact, std::string_view name) {
  return std::ranges::count(artifact.info.tags, name, &Tag::name) > 0;
}

// The reference rounds once, and these kernels twice.
void CheckWithinAStep(const TestGraph& g, const CompileOptions& options = InIntegers()) {
  INFO(ToText(g.graph));
  const Tensor input = Random(InputInfo(g.graph)[0].type, 128);
  const Artifact artifact = Must(Compile(g.graph.Clone(), options));
  CHECK(HasTag(artifact, "integer-only"));
  const Tensor actual = RunFile(artifact.bytes, {&input, 1})[0], expected = Must(Evaluate(g.graph, {&input, 1}))[0];
  CHECK(std::ranges::equal(actual.bytes(), expected.bytes(),
                           [](uint8_t a, uint8_t b) { return std::abs(static_cast<int8_t>(a - b)) <= 1; }));
  ExpectSameOnThreads(artifact.bytes, {&input, 1});
}

TestGraph SmallNetwork() {
  TestGraph g;
  Value* x = g.QuantizedConv(BytesIn(g, {1, 3, 13, 11}), 12, Same(3), 0.03F);
  Value* y = g.QuantizedConv(g.QuantizedConv(x, 12, Same(3, 1, 12), 0.03F), 12, Same(1), 0.03F);
  Value* pooled = g.Add(Reduce{Reduce::Kind::kMean, {3}}, {g.Rounded(g.Sum(x, y), 0.05F)});
  BytesOut(g, pooled);
  return g;
}

std::string SourceOf(const TestGraph& g, CompileOptions options) {
  options.output_name = "net.cpp";
  return std::string(AsText(Must(Compile(g.graph.Clone(), options)).bytes));
}

}  // namespace

TEST_CASE("integer arithmetic rounds a product twice, as TFLite does", "[integer]") {
  // An eighth is a half, rounded up, and then a quarter, rounded away from zero. So 3/8 becomes 1, but -3/8 becomes 0.
  TestGraph g;
  Value* x = Must(g.graph.AddInput("x", StoredType(DType::kInt8, {6, 1})));
  Value* one = g.Const(StoredTensor(StoredType(DType::kInt8, {1, 1}), {1}));
  g.Out(g.Rounded(g.Add(Dense{}, {x, one, g.Const(Floats({1}, {0}))}), 8));
  CHECK(RunStored(g, {2, 3, 4, -3, -4, -12}) == std::vector<float>{0, 1, 1, 0, -1, -2});
}

TEST_CASE("an integer pool rounds halves away from the stored zero", "[integer]") {
  const DType dtype = GENERATE(DType::kInt8, DType::kUInt8);
  TestGraph g;
  Value* x = Must(g.graph.AddInput("x", StoredType(dtype, {1, 1, 1, 4}, 0.5F, 7)));
  g.Out(g.Rounded(g.Add(Pool2D{Pool2D::Kind::kMean, {{}, {2, 2}}}, {x}), 0.5F, 7, dtype));
  if (dtype == DType::kInt8) CHECK(RunStored(g, {-3, -4, 3, 4}) == std::vector<float>{-4, 4});
  if (dtype == DType::kUInt8) CHECK(RunStored(g, {3, 4, 200, 201}) == std::vector<float>{4, 201});
}

TEST_CASE("floats are quantised with halves away from zero, and without floating point", "[integer]") {
  TestGraph g;
  g.Out(g.Rounded(g.Add(Convert{}, {g.In({8})}), 0.5F, 3));
  const Tensor input = Floats({8}, {0.25F, -0.25F, 0.2499F, 1.25F, 1e9F, -INFINITY, NAN, -0.0F});
  const Artifact artifact = Must(Compile(g.graph.Clone(), InIntegers()));
  CHECK(HasTag(artifact, "integer-only"));
  CHECK(std::ranges::equal(RunFile(artifact.bytes, {&input, 1})[0].values<int8_t>(),
                           std::array{4, 2, 3, 6, 127, -128, 3, 3}));
}

TEST_CASE("integer kernels take encodings that TFLite does not have", "[integer]") {
  for (int round = 0; round < 20; ++round) {
    const Window window = Window::Square({RandomInt(1, 15), RandomInt(1, 2), 1, 0, 0});
    for (const Op& op : {Op(Pool2D{Pool2D::Kind::kMean, window}), Op(Pool2D{Pool2D::Kind::kMax, window}),
                         Op(Softmax{RandomInt(1, 3)}), Op(Reduce{Reduce::Kind::kMin, {1, 3}})}) {
      TestGraph g;
      Value* result = g.Add(op, {BytesIn(g, {2, 5, 15, 16})});
      op.as<Softmax>() != nullptr ? g.Out(g.Rounded(result, 1.0F / 700, -128)) : BytesOut(g, result);
      CheckWithinAStep(g);
    }
  }
}

TEST_CASE("a bias beyond an int32 of its weights' scale is kept", "[integer]") {
  TestGraph g;
  Value* weights = g.Const(Random(StoredType(DType::kInt8, {3, 20}, 1e-12F), 127));
  BytesOut(g, g.Add(Dense{}, {BytesIn(g, {4, 20}), weights, g.Const(Floats({3}, {0.4F, -0.3F, 0}))}));
  CheckWithinAStep(g);
}

TEST_CASE("float arithmetic on a single byte becomes a table", "[integer]") {
  TestGraph g;
  Value* pixels = Must(g.graph.AddInput("x", StoredType(DType::kUInt8, {1, 3, 16, 16})));
  Value* real = g.Add(Normalize{1, {100, 120, 140}, {50, 60, 70}}, {pixels});
  BytesOut(g, g.Add(Binary{Binary::Kind::kMul}, {real, g.Add(Unary{Unary::Kind::kCos}, {real})}));
  CheckWithinAStep(g);
}

TEST_CASE("a quantised op with no integer kernel is refused, unless it is let run in float", "[integer]") {
  TestGraph g;
  BytesOut(g, g.Add(LayerNorm{1, 1e-3F}, {BytesIn(g, {2, 9})}, "norm"));
  ExpectError(Compile(g.graph.Clone(), InIntegers()), {"'norm'", "no integer kernel", "--float-layer"});
  const Artifact artifact = Must(Compile(g.graph.Clone(), Options({{"cpu", "cortex-m4"}, {"float-layer", "norm"}})));
  CHECK_FALSE(HasTag(artifact, "integer-only"));
  const auto step = std::ranges::find(artifact.info.steps, "layer_norm", &StepInfo::kernel);
  CHECK(step->notes == std::vector<std::string>{"uses floating-point arithmetic"});
}

TEST_CASE("a calibrated LSTM runs in integers", "[integer]") {
  TestGraph g;
  Value* zeros = g.Const(Tensor(TensorType{.shape = {1, 6}}));
  const Value* hidden = g.Add(Recurrent{.cell = Recurrent::Cell::kLstm, .keeps_sequence = true},
                              {g.In({9, 1, 5}), g.RandomConst({24, 5}), g.RandomConst({24}), g.RandomConst({24, 6}),
                               g.RandomConst({24}), zeros, zeros});
  g.Out(hidden->producer().result(2));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Artifact artifact = Must(Compile(g.graph.Clone(), InIntegers(), CalibrateOn({inputs, RandomInputs(g.graph)})));
  CHECK(HasTag(artifact, "integer-only"));
  ExpectClose(RunFile(artifact.bytes, inputs), Must(Evaluate(g.graph, inputs)), 0.04);
}

TEST_CASE("an LSTM that counts beyond an integer cell state stays in float", "[integer]") {
  // The input and forget gates are open, so the cell sums tanh(x): up to 40, and down to 10 again.
  TestGraph g;
  Value* zero = g.Const(Floats({1, 1}, {0}));
  g.Out(g.Add(Recurrent{.cell = Recurrent::Cell::kLstm},
              {g.In({70, 1, 1}), g.Const(Floats({4, 1}, {0, 0, 0, 9})), g.Const(Floats({4}, {20, 20, 20, 0})),
               g.Const(Floats({4, 1}, {0, 0, 0, 0})), g.Const(Floats({4}, {0, 0, 0, 0})), zero, zero}));
  std::vector<std::vector<Tensor>> samples;
  for (const int rises : {40, 30, 45, 25, 42, 28}) {
    std::vector<float> steps(70, -1);
    std::fill_n(steps.begin(), rises, 1.0F);
    samples.push_back({Floats({70, 1, 1}, steps)});
  }
  const Artifact artifact = Must(Compile(g.graph.Clone(), InIntegers(), CalibrateOn(samples)));
  CHECK(RunFile(artifact.bytes, samples[0])[0].values<float>()[0] == Approx(1).margin(0.01));
}

TEST_CASE("sigmoid and tanh are right at 0 however large a step is", "[integer]") {
  for (const Unary::Kind kind : {Unary::Kind::kSigmoid, Unary::Kind::kTanh}) {
    TestGraph g;
    Value* result = g.Add(Unary{kind}, {Must(g.graph.AddInput("x", StoredType(DType::kInt8, {3}, 10)))});
    g.Out(kind == Unary::Kind::kTanh ? g.Rounded(result, 0x1p-7F, 0) : g.Rounded(result, 0x1p-8F, -128));
    CHECK(RunStored(g, {-1, 0, 1}) == std::vector<float>{-128, 0, 127});
  }
}

TEST_CASE("every core's packing gives the same bytes, in the runtime and as source", "[integer]") {
  const TestGraph g = SmallNetwork();
  const Tensor input = Random(InputInfo(g.graph)[0].type, 128);
  const std::vector<Tensor> expected = RunFile(Must(Compile(g.graph.Clone(), InIntegers())).bytes, {&input, 1});
  for (size_t i = 0; i < std::size(kCpus); ++i) {
    INFO(kCpus[i]);
    const CompileOptions options = Options({{"cpu", kCpus[i]}, {"optimize", i % 2 == 0 ? "speed" : "memory"}});
    CHECK(RunFile(Seed(Must(Compile(g.graph.Clone(), options)).bytes), {&input, 1}) == expected);
    CHECK(GeneratedSource(g.graph, options, {}, "-nostdinc++").Run({&input, 1}) == expected);
  }
}

TEST_CASE("integer arithmetic gives the zoo's int8 models their reference bytes", "[integer][zoo]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  int checked = 0;
  for (const ZooCase& c : ZooCases(*data)) {
    if (!c.model.ends_with("int8/model.tflite")) continue;
    INFO(c.model);
    const Artifact artifact = Must(CompileFile(c.model, Options({{"cpu", kCpus[checked++ % std::size(kCpus)]}})));
    const Tensor input = Must(ReadNpy(c.input));
    CHECK(std::ranges::equal(RunFile(artifact.bytes, {&input, 1})[0].bytes(), c.expected[0].bytes()));
  }
  CHECK(checked >= 10);
}

TEST_CASE("the footprint is in the file, and compiling holds it to a budget", "[integer]") {
  const TestGraph g = SmallNetwork();
  const Artifact artifact = Must(Compile(g.graph.Clone(), Options({{"cpu", "cortex-m4"}})));
  const Footprint needs = Must(Program::Load(artifact.bytes)).info().footprint.value_or(Footprint());
  CHECK(needs.cpu == "cortex-m4");
  CHECK(needs.weights == artifact.plan->constant_bytes());
  const auto within = [&](const char* limit, int64_t bytes) {
    return Compile(g.graph.Clone(), Options({{"cpu", "cortex-m4"}, {limit, std::to_string(bytes)}}));
  };
  Must(within("flash-limit", needs.flash()));
  Must(within("stack-limit", needs.stack));
  ExpectError(within("flash-limit", needs.flash() - 1), {"--flash-limit", "largest weights"});
  ExpectError(within("stack-limit", needs.stack - 1), {"--stack-limit"});
  ExpectError(Compile(g.graph.Clone(), Options({{"flash-limit", "1M"}})), {"needs --cpu"});
}

TEST_CASE("source for a core says what it is, and has no code for others", "[integer][source]") {
  TestGraph g;
  g.Out(g.Add(Softmax{1}, {g.QuantizedConv(BytesIn(g, {1, 3, 5, 5}), 4, Same(3), 0.03F)}));
  g.Out(g.Conv(g.In({1, 2, 4, 4}), 3, Same(3)));
  const std::string text = SourceOf(g, Options({{"cpu", "cortex-m4"}}));
  for (const char* part : {"for the cortex-m4", "Model hash: ", "Apache-2.0", "smlad"})
    CHECK_THAT(text, Catch::Contains(part));
  for (const char* part : {"immintrin", "arm_neon", "vmladava", "std::"}) CHECK_THAT(text, !Catch::Contains(part));
}

TEST_CASE("source refuses a standard before C++17 by name", "[integer][source]") {
  const TempDir dir;
  const std::string file = dir.WriteText("net.cpp", SourceOf(SmallNetwork(), InIntegers()));
  dir.WriteText("net.h", "");
  CHECK_THAT(SpawnCompiler({"-std=c++14", "-E", file}).err, Catch::Contains("compile it with -std=c++17"));
}

TEST_CASE("the self-test passes, and fails with other weights", "[integer][source]") {
  TestGraph floats;
  floats.Out(floats.Conv(floats.In({1, 3, 9, 9}), 5, Same(3)));
  const TestGraph bytes = SmallNetwork();
  for (const TestGraph* g : {&std::as_const(floats), &bytes}) {
    const TempDir dir;
    CompileOptions options = Options({{"cpu", "cortex-m3"}, {"self-test", "true"}});
    options.output_name = "net.cpp";
    Artifact artifact = Must(Compile(g->graph.Clone(), options));
    const std::string main = dir.WriteText("main.cc", R"(#include <stdio.h>
#include "net.h"
static NET_DEFINE_ARENA(arena);
extern "C" void hook(int step, const char*, int is_done) { printf("%d%c", step, is_done ? ')' : '('); }
int main() { printf("=%d", net_self_test(arena)); }
)");
    const auto run = [&] {
      Must(WriteArtifact(artifact, dir / "net.cpp"));
      BuildSource({"-DKILN_STEP_HOOK=hook", dir / "net.cpp", main, "-o", dir / "main"});
      return Succeeded(Spawn(Emulated({dir / "main"}))).out;
    };
    CHECK_THAT(run(), Catch::StartsWith("0(0)1(1)") && Catch::EndsWith("=0"));
    // The first line of weights becomes the last.
    const size_t line = AsText(artifact.bytes).find('\n', AsText(artifact.bytes).find("kWeights[] = "));
    const size_t next = AsText(artifact.bytes).find('\n', line + 1), end = AsText(artifact.bytes).rfind(';');
    std::rotate(artifact.bytes.data() + line, artifact.bytes.data() + next, artifact.bytes.data() + end);
    CHECK_THAT(run(), Catch::EndsWith("=6"));
  }
}

}  // namespace kiln::test

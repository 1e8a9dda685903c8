#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "generated_source.h"
#include "source/kernel_text.h"
#include "source/literals.h"
#include "targets/cpu/source/interface.h"
#include "targets/cpu_check.h"

namespace kiln::test {
namespace {

// Multiplies its input by `factor` times the identity.
Graph Scaling(int64_t size, float factor) {
  TestGraph g;
  Tensor weights({.shape = {size, size}});
  for (int64_t i = 0; i < size; ++i) weights.mutable_values<float>()[i * size + i] = factor;
  g.Out(g.Add(Dense{}, {g.In({1, size}), g.Const(weights), g.Const(Floats({size}, {}))}));
  return std::move(g.graph);
}

void WriteSource(const Graph& graph, const std::string& path, CompileOptions options = {}) {
  Must(options.Set("output-name", path));
  Must(WriteArtifact(Must(Compile(graph.Clone(), options)), path));
}

}  // namespace

TEST_CASE("generated source rounds ties as the runtime does") {
  TestGraph g;
  const auto bytes = [](Shape shape, Quantization scales) {
    return TensorType{DType::kInt8, std::move(shape), std::move(scales)};
  };
  Value* x = Must(g.graph.AddInput("x", bytes({1, 1, 1, 4}, Quantization::PerTensor(1, 0))));
  Tensor weights(bytes({2, 1, 1, 1}, {{0.5F, 1.5F}, {0, 0}, 0}));
  std::ranges::fill(weights.mutable_bytes(), 1);
  g.Out(g.Rounded(g.Add(Same(1), {x, g.Const(weights), g.Const(Floats({2}, {0, 0}))}), 1));
  std::vector<Tensor> inputs = {Tensor(x->type())};
  std::ranges::copy(std::array<int8_t, 4>{-3, -1, 1, 3}, inputs[0].mutable_values<int8_t>().begin());

  const std::vector<Tensor> outputs = RunFile(Must(Compile(g.graph.Clone())).bytes, inputs);
  CHECK(ToVector(Dequantize(outputs[0])) == std::vector<float>{-2, 0, 0, 2, -4, -2, 2, 4});  // Halves go to even.
  for (const char* flag : {"-DKILN_PORTABLE", KILN_NATIVE_FLAG})
    CHECK(GeneratedSource(g.graph, {}, {}, flag).Run(inputs) == outputs);
}

// Each model's source leaves out other forms of a kernel, which turns conditions into constants that compilers warn of.
TEST_CASE("generated source has no warning with any form of the depthwise kernel") {
  const auto [channels, has_tail] = GENERATE(std::pair(16, false), std::pair(5, true));
  TestGraph g;
  Value* map = g.Conv(g.In({1, channels, 6, 6}), channels, Same(3, 1, channels));
  g.Out(has_tail ? g.Add(Unary{Unary::Kind::kSigmoid}, {map}) : map);
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  ExpectClose(GeneratedSource(g.graph, {}, {}, KILN_NATIVE_FLAG).Run(inputs), Must(Evaluate(g.graph, inputs)), 1e-5);
}

TEST_CASE("generated source needs no unwinder when exceptions are on, as they are by default") {
  const char* const level = GENERATE("-O0", "-O2");
  CAPTURE(level);
  TestGraph g;
  g.Out(g.Conv(g.In({1, 3, 6, 6}), 4, Same(3)));
  const TempDir dir;
  WriteSource(g.graph, dir / "net.cpp");
  Succeeded(SpawnCompiler({"-std=c++17", level, "-DKILN_STEP_HOOK=hook", "-S", dir / "net.cpp", "-o", dir / "net.s"}));
  const std::string assembly = Text(dir / "net.s");
  for (const char* symbol : {"__gxx_personality", "_Unwind_", "__cxa_"})
    CHECK_FALSE(absl::StrContains(assembly, symbol));
}

TEST_CASE("every kernel is C++17 that has no warning as generated source holds it") {
  KernelText text;
  text.Include("common/standalone.h");
  text.Include("isa/all.h");
  std::string uses;
  for (const kernels::Kernel& kernel : kernels::Kernel::All()) {
    text.Include(Formatted("definitions/%s.h", kernel.name()));
    uses += Formatted("auto run_%s = &%s::Run%s;\n", kernel.name(), cpu::CamelCase(kernel.name()),
                      kernel.is_vectorized() ? "<KILN_VECTOR>" : "");
  }
  const TempDir dir;
  const std::string file = dir.WriteText("all.cc", text.text() + "using namespace kiln::kernels;\n" + uses);
  for (const char* flag : {"-DKILN_PORTABLE", KILN_NATIVE_FLAG}) BuildSource({flag, "-fsyntax-only", file});
}

TEST_CASE("to MSVC, the kernels show none of GCC's extensions, and a string no piece over its limit") {
  KernelText text;
  text.Include("common/standalone.h");
  text.Include("common/float_environment.h");
  text.Include("isa/all.h");
  for (const kernels::Kernel& kernel : kernels::Kernel::All())
    text.Include(Formatted("definitions/%s.h", kernel.name()));
  const TempDir dir;
  const std::string file = dir.WriteText("all.cc", absl::StrReplaceAll(text.text(), {{"#include", "//"}}));
  const std::string seen = Succeeded(SpawnCompiler({"-E", "-undef", "-D_MSC_VER=1930", "-D_MSVC_LANG=201703L",
                                                    "-D_WIN32", "-D_M_X64", "-D__AVX2__", "-D__AVX512F__",
                                                    "-D__AVX512BW__", "-D__AVX512DQ__", "-D__AVX512VL__", file}))
                               .out;
  CHECK(absl::StrContains(seen, "struct Zmm"));
  for (const char* extension : {"__attribute__", "__builtin", "asm(", "__asm__", "vector_size", "__int128"}) {
    CAPTURE(extension);
    CHECK_FALSE(absl::StrContains(seen, extension));
  }
  const std::string literal = StringLiteral(std::string(40'000, '\xFF'));
  for (const auto piece : absl::StrSplit(literal, '"')) CHECK(piece.size() < 16'380);
}

TEST_CASE("any tensor name gives source that compiles, and stays text") {
  const std::vector<std::string> names = {"a.b",
                                          "a/b",
                                          "a_b",
                                          "A b",
                                          "class",
                                          "größe",
                                          "名前",
                                          "1st",
                                          "input",
                                          "output",
                                          "-",
                                          "__LINE__",
                                          "*/ #error comment",
                                          "\n#error line",
                                          "\"; #error string",
                                          "ends in a backslash\\",
                                          "?\?/",
                                          "\xff\xfe",
                                          std::string("nul\0nul", 7),
                                          std::string(2100, 'a') + "\n#error long",
                                          "\u202Eflip"};
  TestGraph g;
  for (const std::string& name : names) {
    Value* input = Must(g.graph.AddInput(name, {.shape = {2}}));
    Must(g.graph.AddOutput(name + "!", g.Add(Unary{Unary::Kind::kExp}, {input}, name)));
  }
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  ExpectClose(GeneratedSource(g.graph, {}).Run(inputs), Must(Evaluate(g.graph, inputs)), 1e-5);
}

TEST_CASE("a generated header states each output's shape and layout, in the model's order") {
  TestGraph g;
  Value* x = g.In({1, 3, 8, 6}, Layout::kNchw);
  Must(g.graph.AddOutput("wide", g.Conv(x, 5, Same(3)), Layout::kNchw));
  Must(g.graph.AddOutput("coarse", g.Conv(x, 2, Same(3, 2)), Layout::kNchw));
  Must(g.graph.AddOutput("flat", g.Add(Reshape{{1, 144}}, {x})));
  const TempDir dir;
  WriteSource(g.graph, dir / "net.cpp");
  BuildSource({"-fsyntax-only", dir.WriteText("use.cc", R"(
    #include <string_view>
    #include "net.h"
    static_assert(NET_OUTPUT_0_BYTES == 4 * 5 * 8 * 6 && NET_OUTPUT_1_BYTES == 4 * 2 * 4 * 3 && NET_OUTPUT_2_BYTES == 4 * 144);
    static_assert(Net::kCoarseShape[1] == 2 && Net::kCoarseShape[2] == 4 && Net::kCoarseShape[3] == 3);
    static_assert(std::string_view(Net::kWideLayout) == "NCHW");)")});
}

TEST_CASE("two generated models link into one program, and a parameter file is checked") {
  const TempDir dir;
  WriteSource(Scaling(4, 2), dir / "twice.cpp");
  WriteSource(Scaling(2048, 3), dir / "thrice.cpp", Options({{"external-weights", "true"}}));
  WriteSource(Scaling(2048, 5), dir / "other.cpp", Options({{"external-weights", "true"}}));
  CHECK(Text(dir / "thrice.cpp").size() < 200'000);
  dir.WriteText("main.cc", R"(
    #include <cstdio>
    #include "thrice.h"
    #include "twice.h"
    alignas(64) unsigned char file[17 << 20], arena[THRICE_ARENA_BYTES];
    Twice::WithArena twice;
    float x[2048] = {7};
    int main(int, char** argv) {
      Thrice thrice(arena);
      if (thrice.doInference() != THRICE_NOT_LOADED) return 1;
      const int code = thrice.load(file, std::fread(file, 1, sizeof(file), std::fopen(argv[1], "rb")));
      if (code == THRICE_WRONG_WEIGHTS) return std::puts("wrong") < 0;
      if (code == THRICE_DAMAGED_WEIGHTS) return std::puts("damaged") < 0;
      twice.setInput(x);
      thrice.setInput(x);
      if (twice.doInference() != 0 || thrice.doInference() != 0) return 1;
      std::printf("%g %g\n", twice.getOutput()[0], thrice.getOutput()[0]);
    })");
  BuildSource({"-DNDEBUG", dir / "main.cc", dir / "twice.cpp", dir / "thrice.cpp", "-o", dir / "main"});
  const auto run = [&](const std::string& file) {
    return std::string(absl::StripAsciiWhitespace(Succeeded(Spawn(Emulated({dir / "main", file}), dir / "")).out));
  };

  CHECK(run("thrice.params") == "14 21");
  CHECK(run("other.params") == "wrong");
  Bytes file = Must(ReadFile(dir / "thrice.params"));
  dir.Write("short.params", ByteView(file).first(file.size() - 1));
  CHECK(run("short.params") == "damaged");
  file[file.size() / 2] ^= 1;
  dir.Write("flipped.params", file);
  CHECK(run("flipped.params") == "damaged");
}

TEST_CASE("generated source takes a frame and gives detections as the runtime does") {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 3, 16, 16}, Layout::kNchw), 7, Same(3, 4)), Layout::kNchw);
  const CompileOptions options = Options({{"normalize", "n1to1"},
                                          {"frame", "40x30"},
                                          {"frame-format", "rgb565"},
                                          {"fit", "letterbox:114"},
                                          {"detect", "box,objectness,classes"},
                                          {"strides", "4"},
                                          {"score", "sigmoid(objectness) * softmax(class)"},
                                          {"box-centre", "(cell + t) * stride"},
                                          {"box-size", "exp(t) * stride"},
                                          {"score-threshold", "0.1"}});
  const Artifact artifact = Must(Compile(g.graph.Clone(), options));
  const std::vector<Tensor> inputs = {Random(artifact.info.inputs[0].type)};
  const std::vector<Tensor> outputs = RunFile(artifact.bytes, inputs, {"portable"});
  CHECK(outputs[1].values<int32_t>()[0] > 0);
  ExpectClose(GeneratedSource(g.graph, options).Run(inputs), outputs, 1e-5);
}

}  // namespace kiln::test

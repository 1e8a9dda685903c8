// Choosing a kmodel version, firmware and its budget, and what a file tells about itself.
#include <numeric>

#include "kiln/base/text.h"
#include "kiln/ir/evaluate.h"
#include "runtime/k210/kmodel.h"
#include "runtime/k210/kmodel_v3.h"
#include "runtime/k210/kmodel_v4.h"
#include "support.h"

namespace kiln::test {
namespace {

using Catch::Contains;
using Names = std::vector<std::string>;
using TargetOptions = decltype(CompileOptions::target_options);

// A quantised layer or two, each of which rounds to half of 1/255 of a range that spans both signs.
constexpr double kQuantized = 0.04;

// These tests calibrate on the one sample that they run.
CompileOptions K210(std::string format = "", TargetOptions options = {}) {
  CompileOptions k210{.target = "k210", .format = std::move(format), .target_options = std::move(options)};
  k210.quantization.check = false;
  return k210;
}

// A network on pictures, which is calibrated on the one that it is tested on.
struct Network : TestGraph {
  StatusOr<Artifact> Build(CompileOptions options) {
    options.normalize = "0to1";
    CompileHooks hooks = CalibrateOn({pixels});
    hooks.on_stage = [this](Stage stage) { reached = stage; };
    return Compile(graph.Clone(), options, hooks);
  }
  Artifact Check(const CompileOptions& options) {
    Artifact artifact = Must(Build(options));
    const Artifact on_cpu = Must(Compile(graph.Clone(), {.normalize = "0to1"}));
    ExpectClose(RunFile(artifact.bytes, pixels), RunFile(on_cpu.bytes, pixels), kQuantized);
    return artifact;
  }

  Value* image = In({1, 3, 12, 10}, Layout::kNchw);
  Value* features = Relu(Conv(image, 8, Same(3)));
  std::vector<Tensor> pixels = {Random({DType::kUInt8, image->shape()})};
  Stage reached = Stage::kParsed;
};

double TotalTime(const NetInfo& info) {
  return std::accumulate(info.steps.begin(), info.steps.end(), 0.0,
                         [](double sum, const StepInfo& step) { return sum + step.estimated_us.value_or(-1e9); });
}

std::string AllNotes(const NetInfo& info) {
  std::string text = Join(info.notes, "\n");
  for (const StepInfo& step : info.steps) text += "\n" + Join(step.notes, "\n");
  return text;
}

// Puts faults into a v3 file whose first layer is on the KPU.
struct Tampering {
  template <Record T>
  T& At(size_t offset) {
    return *reinterpret_cast<T*>(&file[offset]);
  }
  k210::v3::Header& header() { return At<k210::v3::Header>(0); }
  size_t bodies() { return sizeof(header()) + size_t{8} * (header().outputs + header().layers); }
  k210::v3::KpuConvArgs& layer() { return At<k210::v3::KpuConvArgs>(bodies() + 4); }
  k210::KpuRegisters& registers() { return At<k210::KpuRegisters>(layer().registers); }

  void Reconfigure(const std::function<void(k210::KpuConfig&)>& change) {
    k210::KpuConfig config = Must(k210::DecodeRegisters(registers(), 1));
    change(config);
    registers() = Must(k210::EncodeRegisters(config));
  }

  Bytes file;
};

}  // namespace

TEST_CASE("by default a kmodel is v3, which every firmware loads") {
  Network g;
  g.Out(g.Conv(g.features, 4, Same(1)));
  g.Out(g.Conv(g.features, 5, Same(3)));
  const NetInfo info = g.Check(K210()).info;
  CHECK(info.format == "kmodel-v3");
  CHECK_THAT(AllNotes(info), Contains("written as kmodel v3"));
  CHECK(info.firmware == Names{"sdk", "maixpy", "maixpy-minimum", "canmv", "early-v4", "sdk-0.5.6"});

  const NetInfo v4 = g.Check(K210("kmodel-v4")).info;
  CHECK(v4.format == "kmodel-v4");
  CHECK(v4.firmware == Names{"sdk", "maixpy", "canmv", "early-v4"});
  CHECK(TotalTime(v4) - TotalTime(info) >= Approx(9 * 12 * 10 * (0.086 - 0.015)));
}

TEST_CASE("a model that goes back to the KPU is v4, unless only v3 will do") {
  Network g;
  g.Out(g.Conv(g.Add(Transpose{{0, 3, 2, 1}}, {g.features}), 4, Same(3)));
  const NetInfo info = g.Check(K210()).info;
  CHECK(info.format == "kmodel-v4");
  CHECK_THAT(AllNotes(info), Contains("written as kmodel v4, because"));

  const NetInfo forced = g.Check(K210("", {{"firmware", "maixpy-minimum"}})).info;
  CHECK(forced.format == "kmodel-v3");
  CHECK_THAT(AllNotes(forced), Contains("unconfirmed on a board: going back to the KPU"));
}

TEST_CASE("v3 leads in with a KPU layer when a network starts on the CPU") {
  TestGraph g;
  g.Out(g.Conv(g.Add(Transpose{{0, 2, 1, 3}}, {g.In({1, 5, 6, 7})}), 4, Same(3)));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Artifact artifact = Must(Compile(g.graph.Clone(), K210("kmodel-v3"), CalibrateOn({inputs})));
  const TensorType& type = artifact.info.inputs[0].type;
  REQUIRE(type.dtype == DType::kUInt8);
  ExpectClose(RunFile(artifact.bytes, std::vector{Quantize(inputs[0], type)}), Must(Evaluate(g.graph, inputs)),
              kQuantized);
}

TEST_CASE("only what the chosen firmware has is written") {
  Network g;
  SECTION("a lone sigmoid, for an early v4 runtime") {
    g.Out(g.Add(Unary{Unary::Kind::kSigmoid}, {g.Add(Reshape{{8, 120}}, {g.Add(Softmax{1}, {g.features})})}));
    CHECK(g.Check(K210("kmodel-v4")).info.firmware == Names{"sdk", "maixpy", "canmv"});
    const Bytes file = g.Check(K210("kmodel-v4", {{"firmware", "early-v4"}})).bytes;
    for (const k210::Operation& node : Must(k210::DecodeKmodel(file)).operations) {
      CHECK((node.code <= 0x0E || node.code >= 0x2001));
    }
  }
  SECTION("a residual add, for a runtime with only v3") {
    g.Out(g.Sum(g.features, g.Conv(g.features, 8, Same(3))));
    CHECK(g.Check(K210("", {{"firmware", "sdk-0.5.6"}})).info.format == "kmodel-v3");
  }
  SECTION("what v3 lacks is listed before calibration") {
    Value* rows = g.Add(Reshape{{8, 12, 10}}, {g.features});
    g.Out(g.Add(MatMul{}, {rows, g.Add(Reshape{{8, 10, 12}}, {g.features})}, "attention"));
    g.Out(g.Add(Reduce{Reduce::Kind::kMax, {1}}, {rows}, "peak"));
    ExpectError(g.Build(K210("", {{"firmware", "maixpy-minimum"}})),
                {"'attention'", "no matmul", "'peak'", "maixpy-minimum"});
    CHECK(g.reached == Stage::kParsed);
  }
  SECTION("or else by the writer") {
    g.Out(g.Add(Unary{Unary::Kind::kExp}, {g.Add(Softmax{3}, {g.features})}, "grow"));
    ExpectError(g.Build(K210("kmodel-v3")), {"'grow'", "v3 has no", "write kmodel v4"});
  }
  SECTION("a float convolution, which calibration would move to the KPU") {
    g.Out(g.features);
    ExpectError(Compile(g.graph.Clone(), K210("kmodel-v3")), {"requires quantisation", "give --calibration"});
  }
  SECTION("choices that contradict each other") {
    g.Out(g.features);
    ExpectError(g.Build(K210("kmodel-v4", {{"firmware", "maixpy-minimum"}})), {"loads only v3"});
    ExpectError(g.Build(K210("", {{"firmware", "arduino"}})), {"'arduino'", "sdk|maixpy"});
    ExpectError(g.Build(K210("", {{"ram-budget", "7M"}})), {"--ram-budget", "'7M'"});
    CompileOptions wide = K210("kmodel-v4");
    wide.quantization.weight_bits = 16;
    ExpectError(g.Build(wide), {"--weights-bits 16"});
  }
}

TEST_CASE("16-bit weights make a v3 file") {
  Network g;
  g.Out(g.Conv(g.features, 4, Same(3)));
  CompileOptions options = K210("", {{"strip", "true"}});
  options.quantization.weight_bits = 16;
  const Artifact artifact = Must(g.Build(options));
  const NetInfo read_back = Must(Program::Load(artifact.bytes)).info();
  CHECK(std::pair(read_back.format, read_back.bits) == std::pair<std::string, int>("kmodel-v3", 16));
  options.target_options.clear();
  g.Check(options);
}

TEST_CASE("the file and its working memory must fit the firmware's budget") {
  SECTION("4 MB of weights for MaixPy are refused before anything else is done") {
    TestGraph g;
    g.Out(g.Add(Dense{}, {g.In({1, 1000}), g.RandomConst({1000, 1000}), g.RandomConst({1000})}));
    ExpectError(Compile(g.graph.Clone(), K210("", {{"firmware", "maixpy-minimum"}})),
                {"4004000", "3670016", "maixpy-minimum"});

    // v3's runtime would copy all those weights.
    const NetInfo info = Must(Compile(g.graph.Clone(), K210())).info;
    CHECK(info.format == "kmodel-v4");
    CHECK(info.firmware == Names{"sdk", "early-v4"});
  }
  SECTION("to the byte") {
    Network g;
    g.Out(g.features);
    const Artifact artifact = Must(g.Build(K210("kmodel-v3")));
    const int64_t needed = std::ssize(artifact.bytes) + artifact.info.memory[0].bytes;
    Must(g.Build(K210("kmodel-v3", {{"ram-budget", std::to_string(needed)}})));
    ExpectError(g.Build(K210("kmodel-v3", {{"ram-budget", std::to_string(needed - 1)}})),
                {std::to_string(needed), "--strip"});
  }
}

TEST_CASE("a kmodel keeps the order, names and shapes of its outputs, and says what is left to the caller") {
  const std::string format = GENERATE("kmodel-v3", "kmodel-v4");
  TestGraph g;
  Value* x = g.Add(Transpose{NhwcToNchw()}, {g.In({1, 16, 24, 3}, Layout::kNhwc)});
  Value* coarse = g.Conv(x, 7, Same(3, 2));
  g.Out(g.Add(Transpose{NchwToNhwc()}, {coarse}), Layout::kNhwc);
  g.Out(g.Add(Reshape{{1, 7}}, {g.Add(Reduce{Reduce::Kind::kMean, {2, 3}}, {coarse})}));
  g.Out(g.Add(Transpose{NchwToNhwc()}, {g.Conv(x, 5, Same(1))}), Layout::kNhwc);
  CompileOptions options = K210(format);
  std::tie(options.mean, options.deviation, options.bgr) =
      std::tuple(std::vector<float>{90, 120, 150}, std::vector<float>{60}, true);
  options.fit = {Fit::Kind::kLetterbox, 114};

  const Tensor picture = Random({DType::kUInt8, {1, 16, 24, 3}});
  const Artifact artifact = Must(Compile(g.graph.Clone(), options, CalibrateOn({{picture}})));
  const NetInfo info = Must(Program::Load(artifact.bytes)).info();
  CHECK(info == artifact.info);
  CHECK(info.inputs[0].type.shape == Shape{1, 3, 16, 24});
  CHECK((info.inputs[0].fit == options.fit && info.inputs[0].normalization.bgr));
  CHECK(info.outputs == std::vector<TensorInfo>{{"y0", {.shape = {1, 7, 8, 12}}, Layout::kNchw},
                                                {"y1", {.shape = {1, 7}}},
                                                {"y2", {.shape = {1, 5, 16, 24}}, Layout::kNchw}});

  std::tie(options.target, options.format) = std::pair("cpu", "");
  std::vector<Tensor> expected = RunFile(Must(Compile(g.graph.Clone(), options)).bytes, std::vector{picture});
  for (const size_t i : {0, 2}) expected[i] = Transposed(expected[i], NhwcToNchw());
  ExpectClose(RunFile(artifact.bytes, std::vector{Transposed(picture, NhwcToNchw())}), expected, kQuantized);
}

TEST_CASE("without its trailer a kmodel gives the same bytes, version, firmware and estimate") {
  const std::string format = GENERATE("kmodel-v3", "kmodel-v4");
  Network g;
  g.Out(g.Add(Softmax{3}, {g.features}));
  const Artifact full = Must(g.Build(K210(format)));
  const Bytes stripped = Must(g.Build(K210(format, {{"strip", "true"}}))).bytes;
  CHECK(AsText(full.bytes).starts_with(AsText(stripped)));

  const NetInfo bare = Must(Program::Load(stripped)).info();
  CHECK(std::tie(bare.format, bare.firmware, bare.bits) == std::tie(format, full.info.firmware, full.info.bits));
  CHECK(bare.memory[0].bytes == full.info.memory[0].bytes);
  CHECK(bare.notes.empty());
  CHECK(TotalTime(bare) == Approx(TotalTime(full.info)));
  CHECK(RunFile(stripped, g.pixels)[0] == RunFile(full.bytes, g.pixels)[0].ViewAs({.shape = {1, 960}}));
}

TEST_CASE("several inputs lie end to end in the one that firmware feeds") {
  const std::string format = GENERATE("kmodel-v3", "kmodel-v4");
  TestGraph g;
  Value* bytes = Must(g.graph.AddInput("bytes", {DType::kUInt8, {3, 6}, Quantization::PerTensor(0.1F, 9)}));
  g.Out(g.Sum(g.Add(Convert{}, {bytes}), g.In({3, 6})));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Artifact artifact = Must(Compile(g.graph.Clone(), K210(format, {{"firmware", "sdk"}})));
  CHECK_THAT(AllNotes(artifact.info), Contains("end to end"));
  const Tensor expected = Must(Evaluate(g.graph, inputs))[0];
  ExpectClose(RunFile(artifact.bytes, inputs)[0], expected, 1e-6);

  const Bytes stripped = Must(Compile(g.graph.Clone(), K210(format, {{"firmware", "sdk"}, {"strip", "true"}}))).bytes;
  Bytes packed;
  for (const Tensor& input : inputs) AppendBytes(packed, input.bytes());
  const Tensor fed = Must(Tensor::FromBytes(Must(Program::Load(stripped)).info().inputs.at(0).type, packed));
  ExpectClose(RunFile(stripped, std::vector{fed})[0].ViewAs(expected.type()), expected, 1e-6);
}

TEST_CASE("what a board would not survive is an error in Kiln's files, and a warning in others") {
  Network g;
  g.Out(g.Conv(g.features, 4, Same(3)));
  struct Fault {
    std::string message;
    std::function<void(Tampering&)> apply;
  };
  const std::vector<Fault> faults = {
      {"load_act", [](Tampering& t) { t.registers()[7] ^= uint64_t{1} << 31; }},
      {"wb_group", [](Tampering& t) { t.registers()[8] ^= uint64_t{1} << 20; }},
      {"weights are not at a multiple of 128", [](Tampering& t) { t.layer().weights += 8; }},
      {"activation table is not at a multiple of 256", [](Tampering& t) { t.layer().activation -= 128; }},
      {"overlaps", [](Tampering& t) { t.Reconfigure([](auto& c) { c.destination_line = c.source_line + 1; }); }},
      {"36 bits", [](Tampering& t) { t.Reconfigure([](auto& c) { c.arg_add = int64_t{1} << 38; }); }},
      {"bytes that nothing wrote", [](Tampering& t) { t.Reconfigure([](auto& c) { c.destination_line = 20000; }); }},
  };
  for (const bool own : {true, false}) {
    const Bytes file = Must(g.Build(K210("kmodel-v3", own ? TargetOptions{} : TargetOptions{{"strip", "true"}}))).bytes;
    for (const Fault& fault : faults) {
      Tampering tampered{file};
      fault.apply(tampered);
      if (own) {
        ExpectError(Program::Load(tampered.file), {"would fail on a board", fault.message});
        continue;
      }
      CHECK_THAT(Join(Must(Program::Load(tampered.file)).info().warnings, "\n"), Contains(fault.message));
      CHECK(RunFile(tampered.file, g.pixels).size() == 1);
    }
  }
}

TEST_CASE("a layer type that no runtime executes is shown, but does not run") {
  Network g;
  g.Out(g.features);
  Tampering tampered{Must(g.Build(K210("kmodel-v3", {{"strip", "true"}}))).bytes};
  tampered.At<k210::TableEntry>(tampered.bodies() - 8).code = 7;  // MAX_POOL2D, which the SDK only names.
  const Program program = Must(Program::Load(tampered.file));
  CHECK(program.info().firmware.empty());
  CHECK_THAT(Join(program.info().warnings, "\n"), Contains("no runtime executes"));
  ExpectError(Must(program.CreateSession()).Run(g.pixels), {"0x7"});
}

TEST_CASE("a kmodel v5 is recognised and explained") {
  const Bytes file = ToBytes(k210::v4::Header{.version = 5});
  CHECK(Program::Recognizes(file));
  ExpectError(Program::Load(file), {"kmodel v5", "nncase 1.x", "MaixPy", "compile the source model"});
}

TEST_CASE("a damaged kmodel gives an error or a result, never a crash") {
  const std::string format = GENERATE("kmodel-v3", "kmodel-v4");
  TestGraph g;
  Value* conv = g.Conv(g.In({1, 1, 4, 4}), 2, Same(3));
  Value* moved = g.Add(Pad{{0, 0, 1, 0}, {0, 0, 0, 1}}, {g.Add(Concat{2}, {conv, g.Sum(conv, conv)})});
  Value* turned = g.Add(Transpose{{0, 3, 2, 1}}, {g.Add(Slice::Reversing(moved->shape(), 3), {moved})});
  Value* pooled = g.Add(Pool2D{Pool2D::Kind::kMean, Same(3, 2).window}, {g.Add(Softmax{3}, {turned})});
  g.Out(g.Add(Unary{Unary::Kind::kSigmoid},
              {g.Add(Reduce{Reduce::Kind::kMean, {2}}, {g.Add(Take{3, {0, 0, 0}}, {pooled})})}));
  Bytes file = Must(Compile(g.graph.Clone(), K210(format), CalibrateOn({RandomInputs(g.graph)}))).bytes;
  const size_t bare = file.size() - Must(k210::DecodeKmodel(file)).rest.size();
  for (size_t size = bare + 1; size < bare + 24; ++size)
    ExpectError(Program::Load(ByteView(file).first(size)), {"truncated"});
  file.resize(bare);
  const std::vector inputs = {Random(Must(Program::Load(file)).info().inputs.at(0).type)};

  int refused = 0;
  for (size_t i = 0; i < file.size(); ++i) {
    if (i + 4 < file.size()) REQUIRE_FALSE(Program::Load(ByteView(file).first(i)).ok());
    if (file[i] == 0 && RandomInt(0, 7) > 0) continue;  // Most zeros are padding.
    Bytes damaged = file;
    damaged[i] ^= 1 << RandomInt(0, 7);
    const StatusOr<Program> program = Program::Load(damaged);
    refused += program.ok() && Must(program->CreateSession()).Run(inputs).ok() ? 0 : 1;
  }
  CHECK(refused > 50);
}

}  // namespace kiln::test

// MaixPy's runtime differs from the SDK's, and a file must be right wherever it is listed.
#include "kiln/ir/evaluate.h"
#include "runtime/k210/inspect.h"
#include "support.h"

namespace kiln::test {
namespace {

CompileOptions ForFirmware(const std::string& name) {
  CompileOptions options{.target = "k210"};
  if (!name.empty()) options.target_options["firmware"] = name;
  return options;
}

bool IsListed(const Artifact& artifact, const std::string& firmware) {
  return std::ranges::count(Must(Program::Load(artifact.bytes)).info().firmware, firmware) == 1;
}

// A picture through two convolutions, the last of which gives the output.
struct MapNetwork {
  MapNetwork(int64_t height, int64_t width, int64_t channels, int64_t stride) {
    Value* features = g.Relu(g.Conv(g.In({1, 3, height, width}, Layout::kNchw), 8, Same(3)));
    g.Out(g.Conv(features, channels, Same(3, stride)), Layout::kNchw);
    std::ranges::generate(samples, [&] { return std::vector{Random({DType::kUInt8, {1, 3, height, width}})}; });
  }

  Artifact For(const std::string& firmware) const {
    CompileOptions options = ForFirmware(firmware);
    options.normalize = "0to1";
    options.quantization.check = false;
    Artifact artifact = Must(Compile(g.graph.Clone(), options, CalibrateOn(samples)));
    const Artifact on_cpu = Must(Compile(g.graph.Clone(), {.normalize = "0to1"}));
    ExpectClose(RunFile(artifact.bytes, samples[0]), RunFile(on_cpu.bytes, samples[0]), 0.05);
    return artifact;
  }

  TestGraph g;
  std::vector<std::vector<Tensor>> samples{4};
};

// The first output, if the last byte of each result that is a multiple of 64 wide arrives inverted.
Tensor WithStaleLastBytes(const Artifact& artifact, const Tensor& input) {
  const k210::Kmodel model = Must(k210::DecodeKmodel(artifact.bytes));
  k210::Board board(model.constants, model.main_bytes);
  k210::Feed(model, std::array{input.bytes()}, board);
  for (const k210::Operation& layer : model.operations) {
    layer.Run(board);
    const k210::Place& sent = layer.outputs.back();
    if (model.version == 4 || !layer.kpu_layer || sent.memory != k210::Memory::kMain) continue;
    if (sent.type.shape.back() % 64 == 0) board.bytes(sent.memory)[sent.start + sent.type.byte_size() - 1] ^= 0xFF;
  }
  return board.Read(model.outputs[0]).ViewAs(artifact.info.outputs[0].type);
}

}  // namespace

TEST_CASE("no file for MaixPy leaves a ReLU to a v3 dense layer") {
  const std::string firmware = GENERATE("", "maixpy", "maixpy-minimum", "sdk");
  const float high = GENERATE(6.0F, INFINITY);
  CAPTURE(firmware, high);
  const std::vector<float> values = {-3e9, -70000.5F, -1, -1e-3F, 0, 1e-20F, 0.3F, 5.999F, 6.001F, 300.25F, 1e9};
  const int64_t size = std::ssize(values);
  std::vector<float> identity(size * size);
  for (int64_t i = 0; i < size; ++i) identity[i * size + i] = 1;
  TestGraph g;
  Value* same = g.Add(Dense{}, {g.In({1, size}), g.Const(Floats({size, size}, identity)), g.Const(Floats({size}, {}))});
  g.Out(g.Add(Clamp{{0, high}}, {same}));

  const Artifact artifact = Must(Compile(g.graph.Clone(), ForFirmware(firmware)));
  const std::vector<float> result = ToVector(RunFile(artifact.bytes, std::vector{Floats({1, size}, values)})[0]);
  for (int64_t i = 0; i < size; ++i) CHECK(result[i] == Approx(std::clamp(values[i], 0.0F, high)).margin(1e-7));
  const k210::Kmodel model = Must(k210::DecodeKmodel(artifact.bytes));
  CHECK(std::ranges::any_of(model.operations, &k210::Operation::has_dense_activation) == (firmware == "sdk"));
  CHECK(IsListed(artifact, "maixpy") == (firmware != "sdk"));
}

TEST_CASE("a v3 file for MaixPy ends its KPU layers with the detector's grid") {
  const MapNetwork network(7, 7, 30, 2);  // Its 4x4 cells lie on a larger canvas.
  REQUIRE(network.For("sdk").info.format == "kmodel-v3");
  CHECK_FALSE(IsListed(network.For("sdk"), "maixpy"));
  CHECK(network.For("").info.format == "kmodel-v4");

  const Artifact minimum = network.For("maixpy-minimum");
  CHECK(IsListed(minimum, "maixpy-minimum"));
  k210::MapShape last;
  for (const k210::Operation& layer : Must(k210::DecodeKmodel(minimum.bytes)).operations) {
    if (layer.kpu_layer) last = layer.kpu_layer->config.output();
  }
  CHECK(last == k210::MapShape{30, 4, 4});
}

TEST_CASE("the layer that shows MaixPy a grid is never the last of a v3 file") {
  TestGraph g;
  g.Out(g.Add(Reshape{{1, 17, 15, 10}}, {g.In({1, 2550})}));
  const Artifact artifact = Must(Compile(g.graph.Clone(), ForFirmware("maixpy-minimum")));
  CHECK_FALSE(Must(k210::DecodeKmodel(artifact.bytes)).operations.back().kpu_layer);
  const std::vector x = {Random({.shape = {1, 2550}})};
  CHECK(ToVector(RunFile(artifact.bytes, x)[0]) == ToVector(x[0]));
}

TEST_CASE("no output for MaixPy depends on the byte that its copy loses") {
  const auto [height, width, channels] = GENERATE(table<int, int, int>({{8, 64, 2}, {5, 128, 6}, {256, 64, 1}}));
  const MapNetwork network(height, width, channels, 1);
  const std::string firmware = GENERATE("", "maixpy", "maixpy-minimum", "sdk");
  CAPTURE(height, width, firmware);
  const Artifact artifact = network.For(firmware);
  const bool is_right =
      WithStaleLastBytes(artifact, network.samples[0][0]) == RunFile(artifact.bytes, network.samples[0])[0];
  CHECK(is_right == (firmware != "sdk"));
  CHECK(IsListed(artifact, "maixpy") == is_right);
}

TEST_CASE("an input that is not an image is floats, unless the firmware can feed bytes") {
  const std::string firmware = GENERATE("", "maixpy", "maixpy-minimum", "sdk");
  CAPTURE(firmware);
  TestGraph g;
  const TensorType stored{DType::kInt8, {1, 4, 6, 6}, Quantization::PerTensor(0.01F, -7)};
  g.Out(g.QuantizedConv(Must(g.graph.AddInput("x", stored)), 4, Same(3), 0.02F));
  const Artifact artifact = Must(Compile(g.graph.Clone(), ForFirmware(firmware)));
  const TensorType taken = artifact.info.inputs[0].type;
  REQUIRE(taken.dtype == (firmware == "sdk" ? DType::kUInt8 : DType::kFloat32));
  CHECK(IsListed(artifact, "maixpy") == (firmware != "sdk"));

  const std::vector source = {Quantize(Random({.shape = stored.shape}), stored)};
  const Tensor real = Dequantize(source[0]);
  ExpectClose(RunFile(artifact.bytes, std::vector{taken.quantization ? Quantize(real, taken) : real})[0],
              Dequantize(Must(Evaluate(g.graph, source))[0]), 0.03);

  CompileOptions bytes = ForFirmware("maixpy");
  bytes.target_options["quantize-input"] = "true";
  ExpectError(Compile(g.graph.Clone(), bytes), {"maixpy", "input 'x'"});
}

}  // namespace kiln::test

#include "pipeline/ops/detection.h"

#include <cmath>

#include "command.h"
#include "kiln/data/image_file.h"
#include "targets/cpu_check.h"

namespace kiln::test {
namespace {

using Box = std::array<double, 4>;

double Overlap(const Box& a, const Box& b) {
  const auto side = [&](int i) { return std::max(0.0, std::min(a[i + 2], b[i + 2]) - std::max(a[i], b[i])); };
  const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  return side(0) * side(1) / (area(a) + area(b) - side(0) * side(1));
}

// One head whose 256 cells hold every byte as their objectness.
Graph EveryByte(const TensorType& type, ScoreFunction function, int64_t capacity) {
  TestGraph g;
  Value* scores = Must(g.graph.AddInput("scores", type));
  Value* threshold = Must(g.graph.AddInput("threshold", {.shape = {1}}));
  Value* levels = Must(g.graph.AddInput("levels", {DType::kInt32, {1}}));
  const DetPost op = {.sizes = {0, 0, 1, 0},
                      .objectness = {function},
                      .capacity = capacity,
                      .cells = {256},
                      .views = {2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 1, 1, 2, 0, 0, 0}};
  const Node& node = g.Add(op, {threshold, levels, scores})->producer();
  for (size_t i = 0; i < 4; ++i) g.Out(node.result(i));
  return std::move(g.graph);
}

std::vector<Tensor> InputsOf(const TensorType& type, float threshold, int32_t level = DetPost::kNoLevel) {
  Tensor scores(type);
  const int lowest = type.dtype == DType::kInt8 ? -128 : 0;
  for (int cell = 0; cell < 256; ++cell) scores.mutable_bytes()[cell] = static_cast<uint8_t>(lowest + cell);
  return {scores, Floats({1}, {threshold}), Tensor::Of<int32_t>({1}, {level})};
}

}  // namespace

TEST_CASE("DetPost keeps what dequantising and then comparing keeps, for every byte") {
  const ScoreFunction function = GENERATE(ScoreFunction::kNone, ScoreFunction::kSigmoid);
  const auto [dtype, scale, zero_point] = GENERATE(table<DType, float, int>({{DType::kUInt8, 1.0F / 255, 0},
                                                                             {DType::kInt8, 1.0F / 256, -128},
                                                                             {DType::kInt8, 0.25F, 3},
                                                                             {DType::kUInt8, 0.0371F, 201}}));
  const TensorType type = {dtype, {1, 256}, Quantization::PerTensor(scale, zero_point)};
  const Graph graph = EveryByte(type, function, 256);
  const Artifact artifact = Must(Compile(graph.Clone()));
  const int lowest = dtype == DType::kInt8 ? -128 : 0;
  for (const float threshold : {0.0F, 0.001F, 0.25F, 0.3F, 0.5F, 0.75F, 0.999F, 1.0F}) {
    CAPTURE(scale, threshold);
    std::set<float> expected;
    for (int cell = 0; cell < 256; ++cell) {
      const float real = scale * static_cast<float>(lowest + cell - zero_point);
      const float score = function == ScoreFunction::kNone ? real : 1 / (1 + std::exp(-real));
      if (score >= threshold) expected.insert(static_cast<float>(cell));
    }
    const std::vector<Tensor> inputs = InputsOf(type, threshold);
    for (const std::vector<Tensor>& outputs : {Must(Evaluate(graph, inputs)), RunFile(artifact.bytes, inputs)}) {
      std::set<float> kept;
      for (int64_t i = 0; i < outputs[1].values<int32_t>()[0]; ++i) kept.insert(outputs[0].values<float>()[i * 4 + 3]);
      CHECK(kept == expected);
      CHECK(outputs[3].values<int32_t>()[0] == lowest + 256 - std::ssize(expected));
    }
  }
}

TEST_CASE("DetPost takes an integer threshold at run time, and past its capacity keeps the best and says so") {
  const TensorType type = {DType::kUInt8, {1, 256}, Quantization::PerTensor(1.0F / 255, 0)};
  const Artifact artifact = Must(Compile(EveryByte(type, ScoreFunction::kNone, 10)));
  for (const int32_t level : {250, 246, 245, 0}) {
    const std::vector<Tensor> outputs = RunFile(artifact.bytes, InputsOf(type, 0.5F, level));
    CHECK(outputs[1].values<int32_t>()[0] == std::min(256 - level, 10));
    CHECK((outputs[2].bytes()[0] != 0) == (level < 246));
    CHECK(outputs[0].values<float>()[3] == 255);
  }
}

TEST_CASE("the example detectors find the zoo's objects", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const auto [name, folder, width, height] =
      GENERATE(table<std::string, std::string, double, double>({{"yolox", "yolox_nano_224_f32", 224, 224},
                                                                {"fastestdet", "fastestdet_352_f32", 352, 352},
                                                                {"ultraface", "ultraface_rfb_320x240_f32", 320, 240}}));
  const std::string way = GENERATE("float", "int8", "k210");
  CAPTURE(name, way);
  if (name == "yolox" && way == "k210") return;  // It loses an object: see docs/measurements.md.
  const std::string zoo = *data + "/zoo/" + folder;
  const TempDir dir;
  const std::string net = dir / (way == "k210" ? "net.kmodel" : "net.kiln");
  std::vector<std::string> compile = {
      "compile", zoo + "/model.onnx", "--config", KILN_DETECTORS_DIR "/" + name + ".json", "-o", net};
  if (way != "float") compile.insert(compile.end(), {"--calibration", *data + "/data/photos"});
  if (name != "ultraface") compile.insert(compile.end(), {"--class-file", *data + "/data/coco_labels.txt"});
  Succeeds(compile);

  const Json meta = Json::parse(Text(zoo + "/model.json"));
  for (const int index : {0, 1}) {
    const std::string photo = *data + "/" + meta["cases"][index]["input"].get<std::string>();
    const Json found = Ask({"run", net, photo, "--draw", dir / "drawn.png"})["detections"];
    const Image picture = Must(DecodeImage(Must(ReadFile(photo))));
    CHECK(Must(DecodeImage(Must(ReadFile(dir / "drawn.png")))).pixels != picture.pixels);
    // The zoo's boxes are in the pixels of the network's input.
    double x_scale = static_cast<double>(picture.width) / width, y_scale = static_cast<double>(picture.height) / height;
    if (name == "yolox") x_scale = y_scale = std::max(x_scale, y_scale);

    const Json& expected = meta["expected_detections"]["case_" + std::to_string(index)];
    if (way == "float") CHECK(found.size() == expected.size());
    for (const Json& object : expected) {
      if (way != "float" && object["score"] < 0.6) continue;
      Box box = object["box"];
      for (size_t i = 0; i < 4; ++i) box[i] *= i % 2 == 0 ? x_scale : y_scale;
      INFO(object << " among " << found);
      CHECK(std::ranges::any_of(found, [&](const Json& ours) {
        if (ours["class"] != object["class"] || ours["label"] != object["label"]) return false;
        if (way != "float") return Overlap(ours["box"], box) > 0.6;
        return Overlap(ours["box"], box) > 0.95 && ours["score"] == Approx(object["score"].get<double>()).margin(0.01);
      }));
    }
  }
}

}  // namespace kiln::test

// The ncc command, with the command lines that users' scripts pass.
#include <absl/strings/str_replace.h>

#include "command.h"
#include "import/tflite/tflite_model.h"
#include "kiln/data/dataset.h"

namespace kiln::test {
namespace {

using Catch::Contains;

class Shell {
 public:
  // $model, $images and $image stand for the demo's files, and the folder is the current one.
  int Ncc(const std::string& arguments) {
    std::vector<std::string> words = absl::StrSplit(arguments, ' ', absl::SkipEmpty());
    for (std::string& word : words) {
      absl::StrReplaceAll({{"$model", Demo("model.onnx")},
                           {"$images", Demo("calibration")},
                           {"$image", Demo(example_["image"])},
                           {"\"", ""}},
                          &word);
    }
    words.insert(words.begin(), KILN_NCC);
    const Result result = Spawn(Emulated(words), dir / "");
    log = result.err + result.out;
    UNSCOPED_INFO(log);
    return result.status;
  }

  NetInfo Info(const std::string& name) const { return Must(Program::Load(Must(ReadFile(dir / name)))).info(); }

  void ExpectPyTorchLogits(const std::string& folder, double tolerance) const {
    const std::filesystem::path name =
        NativePath(example_["image"].get<std::string>()).filename().replace_extension(".bin");
    ExpectClose(Must(Tensor::FromBytes({.shape = {1, 10}}, Must(ReadFile(dir / (folder + "/" + Utf8(name)))))),
                Floats({1, 10}, example_["logits"]), tolerance);
  }

  // The demo's calibration pictures as float32 files of pixel / 255 * gain + offset, as aXeleRate writes them.
  void WriteRawSamples(float gain, float offset) const {
    const TensorInfo input{"x", {DType::kUInt8, {1, 1, 28, 28}}, Layout::kNchw};
    const Dataset pictures = Must(Dataset::Open(std::vector{Demo("calibration")}, std::vector{input}));
    for (size_t i = 0; i < pictures.size(); ++i) {
      std::vector<float> values = ToVector(Must(pictures.Get(i))[0]);
      for (float& value : values) value = value / 255 * gain + offset;
      dir.Write(Formatted("raw/%d/sample", i), AsBytes(values));
    }
  }

  TempDir dir;
  std::string log;

 private:
  nlohmann::json example_ = nlohmann::json::parse(AsText(Must(ReadFile(Demo("pytorch_results.json")))))["example"];
};

constexpr double kQuantized = 0.03;

}  // namespace

TEST_CASE("ncc takes nncase 0.1's command line, and writes v3") {
  Shell shell;
  const auto [arguments, bits] = GENERATE(table<std::string, int>({
      {R"(-i onnx -o k210model --dataset "$images" "$model" m.kmodel)", 8},
      {R"("$model" m.kmodel -i onnx -o k210model --dataset "$images" --postprocess mean:0,std:1 --float-fc --channelwise-output)",
       8},
      {R"(--weights-bits 16 "$model" -i onnx m.kmodel --output-format k210model --dataset "$images")", 16},
  }));
  REQUIRE(shell.Ncc(arguments) == 0);
  const NetInfo info = shell.Info("m.kmodel");
  CHECK(std::tuple(info.format, info.bits, info.inputs[0].type.dtype) == std::tuple("kmodel-v3", bits, DType::kUInt8));
  REQUIRE(shell.Ncc(R"(-i k210model -o inference --dataset "$image" m.kmodel out)") == 0);
  shell.ExpectPyTorchLogits("out", kQuantized);
}

TEST_CASE("ncc takes nncase 0.2's command line, and writes v4") {
  Shell shell;
  const auto [options, dtype, tolerance] = GENERATE(table<std::string, DType, double>({
      {R"(-o kmodel -t k210 --dataset "$images" -v --weights-quantize-threshold 1000)", DType::kUInt8, kQuantized},
      {R"(--dataset "$images" --input-type float --calibrate-method l2 --no-quantized-binary)", DType::kFloat32,
       kQuantized},
      {"--inference-type float", DType::kFloat32, 1e-5},
      {"--inference-type float --input-type uint8", DType::kUInt8, 1e-5},
  }));
  REQUIRE(shell.Ncc(R"(compile "$model" m.kmodel -i onnx )" + options) == 0);
  const NetInfo info = shell.Info("m.kmodel");
  CHECK(std::tuple(info.format, info.inputs[0].type.dtype) == std::tuple("kmodel-v4", dtype));
  REQUIRE(shell.Ncc(R"(infer m.kmodel new/out --dataset "$image")") == 0);
  CHECK_THAT(shell.log, Contains(" ms"));
  shell.ExpectPyTorchLogits("new/out", tolerance);
}

TEST_CASE("ncc's mean and std apply to values in 0..1") {
  Shell shell;
  REQUIRE(shell.Ncc(R"(compile "$model" m.kmodel -i onnx --dataset "$images" --input-mean -0.5 --input-std 0.25)") ==
          0);
  CHECK(shell.Info("m.kmodel").inputs[0].normalization == Normalization{{-127.5}, {63.75}});
  REQUIRE(shell.Ncc(R"(-i onnx -o k210model --postprocess n1to1 --dataset "$images" "$model" m.kmodel)") == 0);
  CHECK(shell.Info("m.kmodel").inputs[0].normalization == Normalization{{127.5}, {127.5}});
}

TEST_CASE("with raw samples, ncc's input bytes stand for their range") {
  Shell shell;
  shell.WriteRawSamples(2, -1);
  REQUIRE(shell.Ncc(R"(compile "$model" m.kmodel -i onnx --dataset-format raw --dataset raw)") == 0);
  CHECK_THAT(shell.log, Contains("stand for -1 to 1"));
  CHECK(shell.Info("m.kmodel").inputs[0].normalization == Normalization{{127.5}, {127.5}});

  shell.WriteRawSamples(1, 0);
  REQUIRE(shell.Ncc(R"(compile "$model" m.kmodel -i onnx --dataset-format raw --dataset raw)") == 0);
  REQUIRE(shell.Ncc(R"(infer m.kmodel out --dataset "$image")") == 0);
  shell.ExpectPyTorchLogits("out", kQuantized);
  CHECK(shell.Ncc("infer m.kmodel other --dataset-format raw --dataset raw") == 1);
  CHECK_THAT(shell.log, Contains("raw/0/sample") && Contains("784") && Contains("3136"));
}

TEST_CASE("ncc refuses what it cannot do by name, and leaves no file") {
  Shell shell;
  const auto [arguments, status, message] = GENERATE(table<std::string, int, std::string>({
      {"-i paddle -o k210model --dataset . model m.kmodel", 1, "Paddle"},
      {R"(-i onnx -o addpad "$model" m.kmodel)", 2, "'addpad'"},
      {R"(compile "$model" m.kmodel -i onnx)", 2, "--dataset"},
      {R"(compile "$model" m.kmodel --dataset "$images")", 2, "-i must be"},
      {R"(compile "$model" m.kmodel -i onnx --dataset .)", 1, "no images"},
      {R"(compile "$model" m.kmodel -i onnx --dataset "$images" --input-std 0)", 2, "std cannot be zero"},
      {R"(compile "$model" -i onnx)", 2, "compile MODEL KMODEL"},
      {"-v", 0, "Kiln"},
  }));
  CHECK(shell.Ncc(arguments) == status);
  CHECK_THAT(shell.log, Contains(message));
  CHECK(shell.dir.List().empty());
}

TEST_CASE("ncc's files are NCHW for every TFLite tensor of rank 4, whatever its sizes") {
  Shell shell;
  TfliteModel model({1, 1, 2, 3});
  model.Add(schema::BuiltinOperator::ADD, {0, model.Constant(Floats({3}, {10, 20, 30}))}, {{1, 1, 2, 3}});
  shell.dir.Write("m.tflite", model.File());
  shell.dir.Write("raw/a.bin", Floats({6}, {1, 2, 3, 4, 5, 6}).bytes());
  REQUIRE(shell.Ncc("compile m.tflite m.kmodel -i tflite --inference-type float") == 0);
  REQUIRE(shell.Ncc("infer m.kmodel out --dataset-format raw --dataset raw") == 0);
  CHECK(Must(Tensor::FromBytes({.shape = {6}}, Must(ReadFile(shell.dir / "out/a.bin")))) ==
        Floats({6}, {11, 12, 23, 24, 35, 36}));
}

TEST_CASE("ncc gives a grey model the channel that nncase does, and each sample a result of its own") {
  Shell shell;
  TfliteModel model({1, 1, 1, 1});
  model.Add(schema::BuiltinOperator::MUL, {0, model.Constant(Floats({1}, {255}))}, {{1, 1, 1, 1}});
  shell.dir.Write("m.tflite", model.File());
  shell.dir.WriteText("set/a/0.ppm", "P3 1 1 255 250 120 10\n");
  shell.dir.WriteText("set/b/0.ppm", "P3 1 1 255 30 60 90\n");
  const auto result = [&](const std::string& name) {
    return ByteReader(Must(ReadFile(shell.dir / name))).Read<float>();
  };
  REQUIRE(shell.Ncc("compile m.tflite m.kmodel -i tflite --inference-type float") == 0);
  REQUIRE(shell.Ncc("-i k210model -o inference --dataset set m.kmodel red") == 0);
  CHECK(result("red/a/0.ppm.bin") == Approx(250));
  CHECK(result("red/b/0.ppm.bin") == Approx(30));
  REQUIRE(shell.Ncc("infer m.kmodel blue --dataset set/a") == 0);
  CHECK(result("blue/0.bin") == Approx(10));
  CHECK(shell.Ncc("infer m.kmodel blue --dataset set") == 2);
  CHECK_THAT(shell.log, Contains("0.bin") && Contains("not from these samples"));
}

TEST_CASE("ncc compiles nncase's Caffe example to a kmodel that sees the faces which the vendor's sees", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const std::string golden = *data + "/k210/golden/v4-rfb320/";
  const Tensor planes =
      Must(Tensor::FromBytes({DType::kUInt8, {1, 3, 240, 320}}, Must(ReadFile(golden + "input_natural.bin"))));
  Shell shell;
  shell.dir.Write("m.caffemodel", Must(ReadFile(*data + "/cases/import/caffe_rfb/model.caffemodel")));
  shell.dir.WriteText(
      "images/face.ppm",
      "P6 320 240 255\n" + std::string(AsText(ReadStrided(planes, {240 * 320, 3}, {1, 240 * 320}).bytes())));
  REQUIRE(shell.Ncc("compile m.caffemodel m.kmodel -i caffe --dataset images --input-mean 0.498 --input-std 0.502") ==
          0);

  // Each anchor has a score for the background and one for a face.
  const std::vector<float> ours = ToVector(RunFile(Must(ReadFile(shell.dir / "m.kmodel")), {&planes, 1})[1]);
  const std::vector<float> theirs =
      ToVector(Must(Tensor::FromBytes({.shape = {4420, 2}}, Must(ReadFile(golden + "output_natural_1.bin")))));
  REQUIRE(ours.size() == theirs.size());
  for (size_t face = 1; face < ours.size(); face += 2) {
    if (std::max(ours[face], theirs[face]) > 0.8) CHECK(std::min(ours[face], theirs[face]) > 0.5);
  }
}

}  // namespace kiln::test

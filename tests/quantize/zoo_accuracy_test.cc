// Published models, quantised with default options on 100 samples, and measured on other samples.
#include <filesystem>

#include "kiln/base/similarity.h"
#include "kiln/data/dataset.h"
#include "zoo.h"

namespace kiln::test {
namespace {

using Json = nlohmann::json;
using Paths = std::vector<std::string>;

std::vector<float> Numbers(const Json& json) {
  return json.is_array() ? json.get<std::vector<float>>() : std::vector{json.get<float>()};
}

size_t Largest(const std::vector<float>& scores) { return std::ranges::max_element(scores) - scores.begin(); }

// A model compiled as it is and with calibration, and what both give on some samples.
class Comparison {
 public:
  Comparison(const std::string& data, const std::string& name, const std::string& target,
             const std::string& calibration)
      : facts(Json::parse(AsText(Must(ReadFile(data + "/zoo/" + name + "/model.json"))))), data_(data + "/data/") {
    const std::string model = data + "/zoo/" + name + "/model." + facts["format"].get<std::string>();
    CompileOptions options;
    if (const Json& steps = facts["preprocessing"]; steps.contains("mean")) {
      options = {
          .mean = Numbers(steps["mean"]), .deviation = Numbers(steps["std"]), .bgr = steps["colour_order"] == "BGR"};
      const std::string resize = steps["resize"];
      Must(options.Set("fit", resize.starts_with("central") ? "crop:0.875"
                              : resize.starts_with("scale") ? "letterbox:114"
                                                            : "stretch"));
    }
    reference_ = Must(CompileFile(model, options));
    options.target = target;
    options.calibration = {data_ + calibration};
    quantized_ = Must(CompileFile(model, options));
    CHECK(quantized_.info.quantization.value_or(QuantizationLoss{}).float_layers.empty());
  }

  // Each path is a data set.
  void Run(const Paths& paths) {
    for (const std::string& path : paths) {
      RunOne(reference_, data_ + path, expected);
      RunOne(quantized_, data_ + path, actual);
    }
  }

  double Agreement() const {
    return Mean([&](size_t i) { return Largest(actual[i][0]) == Largest(expected[i][0]); });
  }

  double Top1(const std::string& path) const {
    const std::vector<int64_t> labels =
        Must(Must(Dataset::Open(Paths{data_ + path}, quantized_.info.inputs)).Labels(""));
    return Mean([&](size_t i) { return Largest(actual[i][0]) == labels[i] + facts["label_offset"].get<size_t>(); });
  }

  double WorstCosine() const {
    double worst = 1;
    for (size_t output = 0; output < actual[0].size(); ++output) {
      worst = std::min(worst,
                       Mean([&](size_t i) { return Similarity::Of(actual[i][output], expected[i][output]).cosine(); }));
    }
    return worst;
  }

  double Mean(const std::function<double(size_t sample)>& measure) const {
    double sum = 0;
    for (size_t i = 0; i < actual.size(); ++i) sum += measure(i);
    return sum / static_cast<double>(actual.size());
  }

  // By sample, then by output, with maps as NCHW.
  using Outputs = std::vector<std::vector<std::vector<float>>>;
  Json facts;
  Outputs actual, expected;

 private:
  static void RunOne(const Artifact& artifact, const std::string& path, Outputs& all) {
    const Dataset dataset = Must(Dataset::Open(Paths{path}, artifact.info.inputs));
    Session session = Must(Must(Program::Load(artifact.bytes)).CreateSession());
    for (size_t sample = 0; sample < dataset.size(); ++sample) {
      std::vector<std::vector<float>>& outputs = all.emplace_back();
      for (const Tensor& output : Must(session.Run(Must(dataset.Get(sample))))) {
        outputs.push_back(ToVector(ChangeLayout(output, artifact.info.outputs[outputs.size()].layout, Layout::kNchw)));
      }
    }
  }

  std::string data_;
  Artifact reference_, quantized_;
};

// The pictures that the peers were measured on: every 17th class of the evaluation set, and the photos.
Paths MixedPictures() {
  Paths paths = {"photos"};
  for (int label = 0; label < 1000; label += 2 * 17) paths.push_back(Formatted("imagenet/eval/%d", label));
  return paths;
}

double BoxOverlap(std::span<const float> a, std::span<const float> b) {
  const auto area = [](std::span<const float> box) {
    return std::max(box[2] - box[0], 0.0F) * std::max(box[3] - box[1], 0.0F);
  };
  const double common =
      area(std::array{std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return common / (area(a) + area(b) - common);
}

void CheckClassifiers(const std::string& data, const std::string& target) {
  for (const auto& [name, set, suffix, least] : {std::tuple{"mlperf_resnet8_f32", "cifar10", "", 0.97},
                                                 {"resnet20_cifar10_f32", "cifar10", "", 0.985},
                                                 {"mlperf_kws_hybrid", "kws", ".npy", 0.985},
                                                 {"mobilenet_v1_025_128_f32", "imagenet", "", 0.87}}) {
    INFO(name);
    Comparison model(data, name, target, Formatted("%s/calib%s", set, suffix));
    const std::string eval = Formatted("%s/eval%s", set, suffix);
    model.Run({eval});
    CHECK(model.Agreement() >= least);
    if (*suffix == '\0') CHECK(model.Top1(eval) >= model.facts["accuracy"]["top1"].get<double>() - 0.015);
  }
}

void CheckDetectors(const std::string& data, const std::string& target) {
  for (const auto& [name, least] : {std::pair{"yolox_nano_224_f32", 0.98},
                                    {"fastestdet_352_f32", 0.985},
                                    {"blazeface_128_fp16", 0.985},
                                    {"ulffd_landmark_320x240_f32", 0.997}}) {
    INFO(name);
    Comparison model(data, name, target, "imagenet/calib");
    model.Run(MixedPictures());
    CHECK(model.WorstCosine() >= least);
  }
}

void CheckFaces(const std::string& data, const std::string& target) {
  Comparison model(data, "ultraface_rfb_320x240_f32", target, "imagenet/calib");
  model.Run({"photos/faces.jpg", "photos/astronaut.jpg"});
  for (size_t sample = 0; sample < 2; ++sample) {
    const std::vector<float>& scores = model.actual[sample][0];
    std::vector<float> boxes = model.actual[sample][1];
    for (size_t i = 0; i < boxes.size(); ++i) boxes[i] *= i % 2 == 0 ? 320 : 240;
    std::vector<bool> explained(scores.size() / 2);
    for (const Json& face : model.facts["expected_detections"][Formatted("case_%d", sample)]) {
      double best = 0;
      for (size_t i = 0; i < explained.size(); ++i) {
        const double overlap = BoxOverlap(std::span(boxes).subspan(4 * i, 4), Numbers(face["box"]));
        explained[i] = explained[i] || overlap > 0.3;
        if (scores[2 * i + 1] > 0.7) best = std::max(best, overlap);
      }
      CHECK(best > 0.85);
    }
    for (size_t i = 0; i < explained.size(); ++i) REQUIRE((explained[i] || scores[2 * i + 1] < 0.9));
  }
}

void CheckSegmenter(const std::string& data, const std::string& target) {
  Comparison model(data, "selfie_segmentation_256_fp16", target, "imagenet/calib");
  model.Run({"photos/astronaut.jpg", "photos/grace_hopper.jpg", "photos/faces.jpg", "photos/couple.jpg"});
  const double overlap = model.Mean([&](size_t sample) {
    double both = 0;
    double either = 0;
    for (size_t i = 0; i < model.actual[sample][0].size(); ++i) {
      const auto [weaker, stronger] = std::minmax(model.actual[sample][0][i], model.expected[sample][0][i]);
      both += weaker > 0.5 ? 1 : 0;
      either += stronger > 0.5 ? 1 : 0;
    }
    return both / either;
  });
  CHECK(overlap >= 0.95);
}

void OnBothTargets(void (*check)(const std::string& data, const std::string& target)) {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  for (const char* target : {"cpu", "k210"}) {
    INFO(target);
    check(*data, target);
  }
}

}  // namespace

TEST_CASE("zoo accuracy: quantised classifiers agree with float") { OnBothTargets(CheckClassifiers); }
TEST_CASE("zoo accuracy: quantised detectors stay close to float") { OnBothTargets(CheckDetectors); }
TEST_CASE("zoo accuracy: quantised UltraFace finds the same faces") { OnBothTargets(CheckFaces); }
TEST_CASE("zoo accuracy: the quantised segmenter finds the same people") { OnBothTargets(CheckSegmenter); }

TEST_CASE("zoo accuracy: classifiers that come quantised agree with themselves on the K210") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  for (const auto& [name, set, suffix, least] : {std::tuple{"mlperf_resnet8_int8", "cifar10", "", 0.95},
                                                 {"mlperf_kws_int8", "kws", ".npy", 0.95},
                                                 {"mlperf_vww_int8", "imagenet", "", 0.95},
                                                 {"mobilenet_v1_050_128_qdq", "imagenet", "", 0.9},
                                                 {"mobilenet_v2_100_224_uint8", "imagenet", "", 0.9}}) {
    INFO(name);
    Comparison model(*data, name, "k210", Formatted("%s/calib%s", set, suffix));
    model.Run({Formatted("%s/eval%s", set, suffix)});
    CHECK(model.Agreement() >= least);
  }
}

}  // namespace kiln::test

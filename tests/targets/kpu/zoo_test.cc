// The published models against nncase 0.2.0-beta4, by the cost model. docs/measurements.md has the figures.
#include "zoo.h"

#include <cmath>
#include <map>
#include <numeric>

namespace kiln::test {
namespace {

struct Peer {
  double milliseconds;
  int64_t main_bytes;
  bool is_nearly_all_kpu = false;
};

// Its fastest build, and its least main RAM.
const std::map<std::string, Peer> kNncase = {
    {"blazeface_128_fp16", {499.5, 688128}},
    {"fastestdet_352_f32", {1598.6, 3970944}},
    {"mlperf_anomaly_f32", {4.2, 51200}},
    {"mlperf_kws_hybrid", {12.0, 40000}},
    {"mlperf_resnet8_f32", {19.0, 49152, true}},
    {"mlperf_vww_f32", {51.0, 73728, true}},
    {"mobilenet_v1_025_128_f32", {51.6, 327936, true}},
    {"mobilenet_v1_050_128_qdq", {120.9, 589824}},
    {"resnet20_cifar10_f32", {34.8, 49152, true}},
    {"selfie_segmentation_256_fp16", {1093.9, 2097152}},
    {"ulffd_landmark_320x240_f32", {60.3, 480000}},
    {"ultraface_rfb_320x240_f32", {137.9, 460800}},
    {"yolox_nano_224_f32", {489.6, 1505280}},
};

// The estimates do not depend on the samples, so one will do.
NetInfo CompileForK210(const std::string& folder) {
  const auto facts = nlohmann::json::parse(AsText(Must(ReadFile(folder + "/model.json"))));
  const auto numbers = [](const nlohmann::json& json) {
    return json.is_array() ? json.get<std::vector<float>>() : std::vector{json.get<float>()};
  };
  CompileOptions options{.target = "k210", .calibration = {folder + "/case_0/input_0.npy"}};
  if (const nlohmann::json& steps = facts["preprocessing"]; steps.contains("mean")) {
    options.mean = numbers(steps["mean"]);
    options.deviation = numbers(steps["std"]);
    options.calibration = {folder + "/../../data/photos/astronaut.jpg"};
  }
  options.quantization.check = false;
  if (facts["inputs"][0]["dtype"] != "float32") options.calibration.clear();
  return Must(CompileFile(folder + ("/model." + facts["format"].get<std::string>()), options)).info;
}

}  // namespace

TEST_CASE("kpu: every published model compiles, five times as fast as nncase's and in no more main RAM") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  std::vector<double> gains;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(*data + "/zoo")) {
    if (!entry.is_directory()) continue;
    const std::string name = Utf8(entry.path().filename());
    INFO(name);
    const NetInfo info = CompileForK210(Utf8(entry.path()));
    double total = 0;
    double off_kpu = 0;
    for (const StepInfo& step : info.steps) {
      const bool is_layer = step.device == "kpu" && step.op == "conv2d";
      CHECK((is_layer || step.macs == 0));
      total += step.estimated_us.value_or(INFINITY) / 1000;
      off_kpu += is_layer ? 0 : step.estimated_us.value_or(INFINITY) / 1000;
    }
    if (!kNncase.contains(name)) continue;
    const Peer& peer = kNncase.at(name);
    gains.push_back(peer.milliseconds / total);
    CHECK(gains.back() > 1);
    CHECK(info.memory[0].bytes <= peer.main_bytes);
    if (peer.is_nearly_all_kpu) CHECK(off_kpu < 3);
  }
  REQUIRE(gains.size() == kNncase.size());
  CHECK(std::reduce(gains.begin(), gains.end(), 1.0, std::multiplies()) > std::pow(5, gains.size()));
}

}  // namespace kiln::test

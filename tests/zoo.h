#pragma once

#include <array>
#include <string>
#include <vector>

#include "kiln/data/npy.h"
#include "support.h"

namespace kiln::test {

/// One of the two reference cases of a model in the zoo.
struct ZooCase {
  std::string model;
  std::string input;
  std::vector<Tensor> expected;
};

/// Of the largest magnitude.
inline constexpr double kZooTolerance = 1e-3;

inline std::vector<ZooCase> ZooCases(const std::string& data) {
  std::vector<ZooCase> cases;
  for (const char* model : {"mlperf_resnet8_f32/model.tflite", "mlperf_vww_f32/model.tflite",
                            "resnet20_cifar10_f32/model.onnx", "ultraface_rfb_320x240_f32/model.onnx"}) {
    const std::filesystem::path path = data + "/zoo/" + model;
    for (const char* name : {"case_0", "case_1"}) {
      ZooCase& c = cases.emplace_back(ZooCase{path, path.parent_path() / name / "input_0.npy"});
      const auto output = [&] { return path.parent_path() / name / StrFormat("output_%d.npy", c.expected.size()); };
      while (std::filesystem::exists(output())) c.expected.push_back(Must(ReadNpy(output())));
    }
  }
  return cases;
}

}  // namespace kiln::test

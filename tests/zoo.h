#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "kiln/base/file.h"
#include "kiln/data/npy.h"
#include "support.h"

namespace kiln::test {

/// One of the two reference cases of a model in the zoo.
struct ZooCase {
  std::string model;
  std::string input;
  std::vector<Tensor> expected;
  /// For a model with integer arithmetic, how far its own runtime's two paths land from each other.
  std::optional<double> cross_check;

  /// Float outputs must lie within 1e-3 of the largest magnitude. Others get twice the cross-check, or 3 steps if that
  /// is more.
  void Check(const std::vector<Tensor>& outputs) const {
    REQUIRE(outputs.size() == expected.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor stored = outputs[i].ViewAs({outputs[i].dtype(), outputs[i].shape()});
      const auto [least, most] = std::ranges::minmax(ToVector(expected[i]));
      const double steps = stored.dtype() == DType::kFloat32 ? 0 : 3;
      ExpectClose(stored, expected[i], cross_check ? std::max(2 * *cross_check, steps) / std::max(-least, most) : 1e-3);
    }
  }
};

inline std::vector<ZooCase> ZooCases(const std::string& data) {
  std::vector<ZooCase> cases;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(data + "/zoo")) {
    const std::filesystem::path& folder = entry.path();
    if (!std::filesystem::exists(folder / "model.json")) continue;
    const auto facts = nlohmann::json::parse(AsText(Must(ReadFile(Utf8(folder / "model.json")))));
    const bool has_integers = facts["precision"].get<std::string>().find("int8") != std::string::npos;
    for (const char* name : {"case_0", "case_1"}) {
      ZooCase& c = cases.emplace_back(
          ZooCase{Utf8(folder / ("model." + facts["format"].get<std::string>())), Utf8(folder / name / "input_0.npy")});
      const auto output = [&] { return folder / name / Formatted("output_%d.npy", c.expected.size()); };
      while (std::filesystem::exists(output())) c.expected.push_back(Must(ReadNpy(Utf8(output()))));
      if (has_integers) c.cross_check = facts["cross_check"]["max_abs_diff"].get<double>();
    }
  }
  REQUIRE(cases.size() >= 2 * 18);
  return cases;
}

}  // namespace kiln::test

// Where two forms of one network diverge. docs/inspecting.md says how their layers are paired.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/data/dataset.h"
#include "kiln/runtime/program.h"

namespace kiln {

struct Comparison {
  /// A result of the later form, against the one of the earlier form that it stands for.
  struct Pair {
    std::string name, op;
    Shape shape;
    std::string counterpart;
    /// 200 if they are identical.
    double snr_db = 0;
    double max_difference = 0;
    /// The figures are after fitting a scale and offset to each channel, which quantisation changed or the file lacks.
    bool rescaled = false;
  };

  /// In the order in which they run.
  std::vector<Pair> layers;
  std::vector<Pair> outputs;
  /// Results that stand for none of the earlier form's, such as partial sums.
  size_t unpaired = 0;
  double threshold_db = 0;
  /// The index of the first layer that is below the threshold.
  std::optional<size_t> parts_at;
};

/// Runs each program on its own inputs. They may be stage files or compiled ones, in either order. The default
/// threshold is 60 dB between float networks, and otherwise 15 dB.
StatusOr<Comparison> ComparePrograms(const Program& a, std::span<const Tensor> inputs_of_a, const Program& b,
                                     std::span<const Tensor> inputs_of_b,
                                     std::optional<double> threshold_db = std::nullopt);

/// The same on the first sample of each. If a program has state, the samples are calls in a row, and the last is
/// compared.
StatusOr<Comparison> ComparePrograms(const Program& a, const Dataset& samples_of_a, const Program& b,
                                     const Dataset& samples_of_b, std::optional<double> threshold_db = std::nullopt);

/// One line of JSON.
std::string ToJson(const Comparison& comparison);

}  // namespace kiln

// What a calibrated compile lost against the float network. docs/quantization.md defines each figure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kiln {

struct QuantizationLoss {
  struct Output {
    std::string name;
    /// The mean over the samples.
    double cosine = 0;
    /// |quantised - float| / |float|, over all the samples.
    double error = 0;
    /// |quantised - float| over the float output's spread between samples. A constant has a loss of about 1.
    double loss = 0;
    /// For a vector, the share of samples with the same top-1. For integers, the share of equal values.
    std::optional<double> agreement;

    bool operator==(const Output&) const = default;
  };

  /// A detector's confident boxes: those of the float network, those of them not found, and those it does not have.
  struct Boxes {
    int64_t expected = 0, lost = 0, invented = 0;

    bool operator==(const Boxes&) const = default;
  };

  /// How many samples were measured, and how many set the scales.
  size_t samples = 0, calibration_samples = 0;
  /// Whether the measured samples were held out of calibration.
  bool held_out = false;
  /// The share of the levels from 0 to 255 that the pictures span.
  std::optional<double> pixel_coverage;
  std::vector<Output> outputs;
  std::optional<Boxes> boxes;
  std::vector<std::string> float_layers;
  /// The worst loss of a trial calibration on held-out samples, if the final calibration then used those too.
  std::optional<double> held_out_loss;

  bool operator==(const QuantizationLoss&) const = default;
};

}  // namespace kiln

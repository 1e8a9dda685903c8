// Held-out validation: whether a quantised network is still accurate enough. docs/quantization.md states the rules.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "kiln/base/quantization_loss.h"
#include "quantize/calibration.h"

namespace kiln {

struct DetectedBox {
  /// Left, top, right and bottom.
  std::array<float, 4> corners;
  float class_index;
  /// Whether its score is so far above the threshold that no acceptable error takes it below.
  bool is_confident;
};

/// From a network's outputs, as floats, to its detections.
using Detector = std::function<StatusOr<std::vector<DetectedBox>>(Tensors outputs)>;

struct Verdict {
  QuantizationLoss figures;
  /// The worst figure divided by its goal. Above 1, mixed precision is worth trying.
  double excess = 0;
  /// Why the network must not be written. Empty if it may be.
  std::string fault;

  double worst_loss() const;
};

/// Records a float graph's outputs as the reference for other graphs and programs. Those must have the graph's inputs
/// and outputs, in any element type.
class Judge {
 public:
  /// `detector` may be empty. `max_loss` replaces the default limits.
  static StatusOr<Judge> Of(const Graph& graph, const Calibration& calibration, Detector detector,
                            std::optional<double> max_loss);

  /// On the held-out samples, or on the others if there are none.
  StatusOr<Verdict> Assess(const GraphRunner& run) const;
  StatusOr<Verdict> Assess(const Graph& graph) const;

  /// One number to choose between quantisations by: the sum of the outputs' squared relative errors, on samples that
  /// set the scales.
  StatusOr<double> TotalError(const Graph& graph) const;

  /// Whether the network has scores and no sample raised one, as with a detector on pictures that lack its objects.
  bool SawNothingDetected() const;

 private:
  enum class Kind : uint8_t {
    /// A short vector, each of whose values is a quantity of its own.
    kQuantities,
    kProbabilities,
    kIntegers,
    /// Anything else: maps, embeddings, long vectors of logits.
    kFeatures,
  };
  struct Output {
    std::string name;
    Kind kind;
    /// The length of a row that may be class scores, or 0.
    int64_t classes;
    /// Its values fall into groups that may each have a scale of their own: a vector's values, or a map's channels.
    AxisSplit groups;
    /// The variance between samples, summed over each group and over all values.
    std::vector<double> variances;
    double total_variance;
    /// Whether it is a reconstruction or a filtered signal, and so not scores.
    bool is_signal;
  };
  struct Tally;
  using Results = std::vector<std::vector<Tensor>>;  // By sample, then by output.

  void AddOutput(const Graph& graph, const Node& output, size_t index);
  void Conclude(const Output& output, const Tally& tally, Verdict& verdict) const;
  Status CountBoxes(Tensors expected, Tensors actual, QuantizationLoss::Boxes& boxes) const;

  Calibration calibration_;
  Detector detector_;
  std::optional<double> max_loss_;
  int64_t batch_ = 1;
  int64_t macs_ = 0;  // For one row of the batch.
  std::vector<Output> outputs_;
  Results calibrating_, held_out_;
};

}  // namespace kiln

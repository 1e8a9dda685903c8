#pragma once

#include <optional>

#include "kiln/ir/pass.h"
#include "kiln/ir/target.h"
#include "kiln/quantize/quantization.h"
#include "quantize/calibration.h"
#include "quantize/repair.h"

namespace kiln {

struct QuantizationRequest {
  QuantizationScheme scheme;
  QuantizationOptions options;
  Calibration calibration;
  NodePredicate will_quantize = [](const Node&) { return true; };
  /// Optional.
  Detector detector;
};

/// What the quantiser found. Without samples it has only notes.
struct QuantizationFindings {
  /// The layers and the method of ranges. The loss is for the judge to measure.
  QuantizationReport report;
  std::optional<CalibratedGraph> calibrated;
  /// As in QuantizationLoss.
  std::optional<double> held_out_loss;
  std::vector<std::string> notes;
};

/// Quantises the nodes whose converters ask for it: it selects, equalises, collects statistics, rounds the weights,
/// chooses ranges, and measures each layer. Encodings and weights that the model came with are kept where they can be.
/// Biases stay float, and the graph's inputs and outputs keep their types. Nodes must have devices. It keeps references
/// to `machine` and `findings`.
Pass QuantizeGraph(const Machine& machine, QuantizationRequest request, QuantizationFindings& findings);

}  // namespace kiln

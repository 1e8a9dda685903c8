// The quantisation noise of each layer, measured on the first few samples.
#pragma once

#include <span>
#include <vector>

#include "kiln/base/similarity.h"
#include "kiln/quantize/quantization.h"
#include "quantize/calibration.h"
#include "quantize/encode.h"

namespace kiln {

struct ValueError {
  Similarity sums;
  /// The float value's variance between samples, summed as `sums` is.
  double spread = 0;
};

/// Each pair is a value of `graph`, and the one that stands for it in `quantized`.
StatusOr<std::vector<ValueError>> MeasureValues(const Graph& graph, const Graph& quantized,
                                                std::span<const ValuePair> pairs, const Calibration& calibration);

/// The signal-to-noise ratio (SNR) of each stored result.
StatusOr<std::vector<QuantizationReport::Layer>> MeasureLayers(const Graph& graph, const Machine& machine,
                                                               const EncodedGraph& encoded,
                                                               const Calibration& calibration);

}  // namespace kiln

// Whether samples can calibrate a network, and which of them are kept back to judge it.
#pragma once

#include <optional>
#include <span>

#include "quantize/calibration.h"

namespace kiln {

struct SampleSurvey {
  /// See QuantizationLoss.
  std::optional<double> pixel_coverage;
  /// An error if they are blank or all alike.
  Status usable;
};

StatusOr<SampleSurvey> SurveySamples(const Samples& samples, std::span<const TensorInfo> inputs);

/// How many of the first samples set no scale: a fifth. A lone picture gets its mirror images put before it.
StatusOr<size_t> HoldOutSamples(Samples& samples, std::span<const TensorInfo> inputs);

}  // namespace kiln

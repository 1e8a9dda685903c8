// Whether samples can calibrate a network, and which are held out to validate it.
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

/// How many of the first samples are held out: up to a fifth. A single picture is validated on its two mirror images,
/// which are put before it.
StatusOr<size_t> HoldOutSamples(Samples& samples, std::span<const TensorInfo> inputs);

}  // namespace kiln

// kiln eval, for a network that gives boxes.
#pragma once

#include "box_scores.h"
#include "commands.h"

namespace kiln::cli {

struct DetectorScores {
  /// With a reference.
  std::optional<BoxAgreement> boxes;
  /// With labels: the mAP at an IoU of 0.5, and its mean from 0.5 to 0.95.
  std::optional<std::pair<double, double>> map;
};

/// `program` includes its caller's steps. `dataset` says where the labels are.
StatusOr<DetectorScores> MeasureBoxes(const Arguments& arguments, const Program& program, const Dataset& dataset);

}  // namespace kiln::cli

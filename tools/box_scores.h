// How good a detector's boxes are. Positions are fractions of each picture, and its boxes are sorted by falling score.
#pragma once

#include <span>
#include <vector>

#include "kiln/data/dataset.h"
#include "kiln/pipeline/detections.h"

namespace kiln::cli {

using Boxes = std::vector<Detection>;

/// Two boxes match if they have the same class and an IoU of at least 0.5.
struct BoxAgreement {
  int64_t expected = 0, found = 0, matched = 0;
  double overlap_sum = 0;
  /// The highest score of an expected box that was not found, and of a found one that was not expected.
  double best_lost = 0, best_invented = 0;

  void Add(const Boxes& actual, const Boxes& reference);
  /// The F1 score: the share of both detectors' boxes that match.
  double agreement() const;
  double mean_overlap() const { return matched > 0 ? overlap_sum / static_cast<double>(matched) : 0; }
};

/// COCO's mAP: the mean over the classes that have objects, of the precision at 101 levels of recall, with the
/// best 100 boxes of each class in a picture.
double MeanAveragePrecision(std::span<const Boxes> actual, std::span<const std::vector<LabelledBox>> objects,
                            double least_overlap);

}  // namespace kiln::cli

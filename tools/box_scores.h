// How good a detector's boxes are. Positions are fractions of each picture, and each picture's boxes have the best
// first.
#pragma once

#include <span>
#include <vector>

#include "kiln/data/dataset.h"
#include "kiln/pipeline/detections.h"

namespace kiln::cli {

using Boxes = std::vector<Detection>;

/// Two boxes match if they have one class and overlap by half.
struct BoxAgreement {
  int64_t expected = 0, found = 0, matched = 0;
  double overlap_sum = 0;
  /// The highest score of an expected box that was not found, and of a found one that was not expected.
  double best_lost = 0, best_invented = 0;

  void Add(const Boxes& actual, const Boxes& reference);
  /// The share of all boxes, of both detectors, that match.
  double agreement() const;
  double mean_overlap() const { return matched > 0 ? overlap_sum / static_cast<double>(matched) : 0; }
};

/// As COCO defines it: the mean over the classes that have objects, of the precision at 101 levels of recall, with the
/// best 100 boxes of each class in a picture.
double MeanAveragePrecision(std::span<const Boxes> actual, std::span<const std::vector<LabelledBox>> objects,
                            double least_overlap);

}  // namespace kiln::cli

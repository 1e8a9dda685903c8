// A detector's results as people want them: with names, in the picture that they gave, and drawn on it.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "kiln/pipeline/image.h"

namespace kiln {

struct Detection {
  /// Left, top, right and bottom. It may reach beyond the picture.
  std::array<float, 4> box;
  float score;
  int64_t class_index;
  /// The class's name, or "class 7".
  std::string label;
  /// Each has x and y, and then whatever else the model gives for it.
  std::vector<std::vector<float>> keypoints;
};

struct Detections {
  /// Whether a run of this network gives boxes.
  static bool AreGivenBy(const NetInfo& info);
  /// From a run's outputs, for one picture of its batch. Positions are in the pixels of the image input.
  static StatusOr<Detections> Of(const NetInfo& info, std::span<const Tensor> outputs, int64_t picture = 0);

  /// Moves the positions to a picture of this size, which a Dataset had fitted to `input`.
  void MapToPicture(const TensorInfo& input, int64_t width, int64_t height);

  /// The result is RGB.
  Image DrawnOn(Image picture) const;

  /// The best first.
  std::vector<Detection> found;
  /// Whether more cells passed the threshold than the network has room for.
  bool overflow = false;
};

}  // namespace kiln

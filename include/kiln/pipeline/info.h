#pragma once

#include <algorithm>

#include "kiln/base/net_info.h"

namespace kiln {

/// The operators around the network, from a camera's frame to detections.
struct PipelineInfo {
  /// Empty for a network that has no such steps.
  static StatusOr<PipelineInfo> Of(const NetInfo& info);
  void StoreIn(NetInfo& info) const;

  /// Where a step runs. One that is folded into weights or a neighbour costs nothing.
  enum class Site : uint8_t { kNetwork, kFolded, kCaller };

  struct Step {
    std::string op;
    Site where;
    /// For people: "640x480 to 224x224, letterbox:114, bilinear".
    std::string detail;

    bool operator==(const Step&) const = default;
  };

  /// One anchor of one grid, as DetPost reads its scores.
  struct Head {
    int64_t cells = 0;
    /// 8 or 32. The members after it apply only to 8 bits.
    int bits = 32;
    float scale = 1;
    int32_t zero_point = 0;
    /// The least stored value that passes the detector's `score_threshold`.
    int32_t threshold = 0;

    bool operator==(const Head&) const = default;
  };

  struct Detector {
    float score_threshold = 0, iou_threshold = 0;
    int64_t capacity = 0, classes = 0, keypoints = 0;
    std::vector<Head> heads;
    /// Empty, or one for each class.
    std::vector<std::string> labels;
    /// The tensors of the source model that `options` speak of, if they are not its outputs.
    std::vector<std::string> tensors;

    bool operator==(const Detector&) const = default;
  };

  std::vector<Step> steps;
  std::optional<Detector> detector;
  /// The options that made the steps, from which `kiln run` and the firmware's C do the caller's part.
  std::map<std::string, std::string, std::less<>> options;
  /// If the file ends before the model does, a stage file that makes the model's outputs from the file's.
  std::string tail;
  /// If a detector reads the file's outputs without that tail, these take the place of some of `options`.
  std::map<std::string, std::string, std::less<>> head_options;
  /// For a network that is no detector, the names of its classes if they were given.
  std::vector<std::string> labels;

  bool leaves_steps_to_caller() const { return std::ranges::count(steps, Site::kCaller, &Step::where) > 0; }

  bool operator==(const PipelineInfo&) const = default;
};

}  // namespace kiln

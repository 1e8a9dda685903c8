// The options for the steps around a network, which docs/pipeline.md describes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/ir/target.h"
#include "kiln/pipeline/image.h"
#include "pipeline/ops/detection.h"

namespace kiln::pipeline {

/// As the value of --detect. The driver replaces it with what the model shows.
inline constexpr std::string_view kAutomatic = "auto";

struct Extent {
  int64_t width, height;
};

struct AnchorSize {
  float width = 0, height = 0;
};

/// A run of a cell's values in one tensor.
struct Run {
  /// kParts for values that are skipped.
  DetPost::Part part;
  /// 0 for as many classes as there is room for.
  int64_t values;
};

struct Settings {
  enum class Suppression : uint8_t { kPerClass, kAcrossClasses, kNone };

  /// Also checks that the values make sense together.
  static StatusOr<Settings> Of(const OptionValues& given, const Fit& fit);

  bool takes_frames() const { return frame || format || warp; }
  bool detects() const { return !tensors.empty(); }
  bool decodes() const { return !decode.first.empty(); }
  bool suppresses() const { return decodes() && suppression != Suppression::kNone; }
  SuppressBoxes nms() const { return {iou_threshold, suppression == Suppression::kPerClass}; }

  Fit fit;
  std::optional<Extent> frame;
  std::optional<PixelFormat> format;
  ResizeFilter filter = ResizeFilter::kAntialiased;
  bool warp = false;
  std::vector<int64_t> channel_order;

  /// What a cell has in each of the tensors that hold it.
  std::vector<std::vector<Run>> tensors;
  std::vector<int64_t> strides;
  /// For each stride. They have no size if only their number was given.
  std::vector<std::vector<AnchorSize>> anchors;
  bool anchors_outermost = false;
  float score_threshold = 0.5;
  float iou_threshold = 0.45F;
  Suppression suppression = Suppression::kPerClass;
  std::vector<std::string> labels;
  /// The driver reads it into the labels.
  std::string class_file;

  /// The ops, as far as the options alone decide them.
  DetPost post{.capacity = 256};
  DecodeBoxes decode;
};

std::vector<OptionInfo> Options();

}  // namespace kiln::pipeline

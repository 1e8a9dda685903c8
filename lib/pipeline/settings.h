// The options for the steps around a network, which docs/pipeline.md describes.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/base/image.h"
#include "kiln/ir/ops/detection.h"
#include "kiln/ir/target.h"

namespace kiln::pipeline {

using OptionValues = std::map<std::string, std::string, std::less<>>;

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
  /// Also checks that the values make sense together.
  static StatusOr<Settings> Of(const OptionValues& values, const Fit& fit);

  bool takes_frames() const { return frame || format || warp; }
  bool detects() const { return !tensors.empty(); }
  bool decodes() const { return !decode.first.empty(); }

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
  std::vector<std::string> labels;

  /// The ops, as far as the options alone decide them.
  DetPost post{.capacity = 256};
  DecodeBoxes decode;
  SuppressBoxes nms{.iou_threshold = 0.45F, .per_class = true};
  bool suppresses = true;
};

std::span<const OptionInfo> OptionTable();

/// Checks the form of one value.
Status CheckOption(std::string_view key, std::string_view value);

}  // namespace kiln::pipeline

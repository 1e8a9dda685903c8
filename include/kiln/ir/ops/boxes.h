// Ops on the boxes inside a detector. A box is two least coordinates and then the two greatest.
#pragma once

#include "kiln/ir/op.h"

namespace kiln {

/// Whether their intersection is more than `iou_threshold` of their union. An inverted box overlaps nothing.
bool BoxesOverlap(std::span<const float> a, std::span<const float> b, float iou_threshold);

/// Greedy non-maximum suppression, for each class of each sample on its own. Operands: boxes [B, N, 4], scores
/// [B, C, N], and as scalars the IoU threshold and the score that a box must exceed. The result is int64 [B, C, limit]:
/// the numbers of the boxes that are kept, the best first, and then -1. Of equal scores the earlier is the better.
struct SelectBoxes {
  static constexpr OpInfo kInfo = {.name = "select_boxes", .inputs = 4};
  int64_t limit = 0;
  /// Only so many of the best are looked at.
  int64_t candidates = kMaxTensorBytes;
  static constexpr auto Fields() {
    return std::tuple{Field{"limit", &SelectBoxes::limit}, Field{"candidates", &SelectBoxes::candidates}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

/// Divides each region of a map into bins, and pools a grid of bilinear samples in each, as Mask R-CNN does. Operands:
/// maps [N, H, W, C]; regions [R, 4] as left, top, width and height, where pixel centres are whole numbers; and the
/// int64 number of each region's map. The result is [R, height, width, C]. A sample over a pixel outside the map is 0.
struct RoiAlign {
  static constexpr OpInfo kInfo = {.name = "roi_align", .inputs = 3};
  static constexpr int64_t kMostSamples = 1024;
  int64_t height = 1, width = 1;
  /// Along each side of a bin. With 0 it is the side's length, rounded up.
  int64_t samples = 0;
  /// ONNX's maximum, which is over the samples' four weighted neighbours. Otherwise it is the mean of the samples.
  bool takes_max = false;
  static constexpr auto Fields() {
    return std::tuple{Field{"height", &RoiAlign::height}, Field{"width", &RoiAlign::width},
                      Field{"samples", &RoiAlign::samples}, Field{"takes_max", &RoiAlign::takes_max}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  Status Evaluate(Tensors inputs, Tensor& result) const;
};

}  // namespace kiln

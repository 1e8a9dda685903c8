// Ops on a detector's bounding boxes. A box is its two minimum coordinates and then its two maximum ones.
#pragma once

#include "kiln/ir/op.h"

namespace kiln {

/// Whether their intersection over union (IoU) exceeds `iou_threshold`. An inverted box overlaps nothing.
bool BoxesOverlap(std::span<const float> a, std::span<const float> b, float iou_threshold);

/// Greedy non-maximum suppression, for each class of each sample on its own. Operands: boxes [B, N, 4], scores [B, C,
/// N], and as scalars the IoU threshold and the score that a box must exceed. The result is int64 [B, C, limit]: the
/// indices of the kept boxes by descending score, padded with -1. On a tie the earlier box wins.
struct SelectBoxes {
  static constexpr OpInfo kInfo = {.name = "select_boxes", .inputs = 4};
  int64_t limit = 0;
  /// Top-k before suppression: only so many of the highest scores are considered.
  int64_t candidates = kMaxTensorBytes;
  static constexpr auto Fields() {
    return std::tuple{Field{"limit", &SelectBoxes::limit}, Field{"candidates", &SelectBoxes::candidates}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

/// Divides each region of a feature map into bins, and pools a grid of bilinear samples in each, as Mask R-CNN does.
/// Operands: maps [N, H, W, C]; regions [R, 4] as left, top, width and height, where pixel centres are whole numbers;
/// and the int64 batch index of each region. The result is [R, height, width, C]. A sample more than one pixel outside
/// the map is 0.
struct RoiAlign {
  static constexpr OpInfo kInfo = {.name = "roi_align", .inputs = 3};
  static constexpr int64_t kMostSamples = 1024;
  int64_t height = 1, width = 1;
  /// The sampling ratio: samples along each side of a bin. With 0 it is the side's length, rounded up.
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

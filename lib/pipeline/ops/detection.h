// Ops that turn a detector's raw outputs into a list of boxes. A list is a float32 [capacity, row] with an int32 [1]
// count. Its rows are in order of falling score, and those beyond the count are zero.
#pragma once

#include <algorithm>
#include <limits>

#include "kiln/ir/op.h"

namespace kiln {

enum class ScoreFunction : uint8_t { kNone, kSigmoid, kSoftmax };
std::string_view Name(ScoreFunction function);
constexpr ScoreFunction Last(ScoreFunction) { return ScoreFunction::kSoftmax; }

/// function(x) ^ power.
struct ScoreFactor {
  ScoreFunction function = ScoreFunction::kNone;
  float power = 1;
  static constexpr auto Fields() {
    return std::tuple{Field{"function", &ScoreFactor::function}, Field{"power", &ScoreFactor::power}};
  }
};

/// Keeps the cells of a detector's heads whose score is at least a threshold. A head is one anchor of one grid.
///
/// A cell's score is its objectness factor times the factor of its largest class value, or whichever of the two it has.
/// A factor that is multiplied or raised to a power is first limited to 0..1. The *gate* is the objectness factor, or
/// without one the class factor. No score is above its gate, and the gate rises with the value stored. So if those
/// values are bytes with one scale, a threshold is one integer, and cells below it need not be dequantised.
///
/// Operands: the threshold, float32 [1]; an integer threshold for each head, int32 [heads]; then the tensors that the
/// views read. An integer that is not below its head's lowest stored value replaces the threshold, for that head, with
/// its own gate.
///
/// Results: the records (score, class, head, cell, box values, keypoint values); their count; whether more cells passed
/// than fit, in which case the best are kept; and for each head the least stored value that passes.
struct DetPost {
  static constexpr OpInfo kInfo = {.name = "det_post", .inputs = OpInfo::kOneOrMore, .sees_stored_values = true};
  static constexpr size_t kFirstTensor = 2;
  static constexpr size_t kMaxTensors = 64;
  static constexpr int64_t kRecordHeader = 4;
  static constexpr int64_t kMaxCapacity = 1 << 16;
  /// In place of an integer threshold, it means that the float threshold applies.
  static constexpr int32_t kNoLevel = -256;

  /// The parts of a cell.
  enum Part : uint8_t { kBox, kKeypoints, kObjectness, kClasses, kParts };

  /// Where one part of one head lies.
  struct View {
    int64_t operand, first, cell_stride, value_stride;
    int64_t At(int64_t cell, int64_t value) const { return first + cell * cell_stride + value * value_stride; }
  };

  /// How the gate's values are stored, if they are bytes with one scale.
  struct Levels {
    float scale;
    int32_t zero_point, lowest;
    float Real(int32_t level) const { return scale * static_cast<float>(level - zero_point); }
    int32_t end() const { return lowest + 256; }
  };

  /// The number of values in each Part. Any may be 0, but not both of the last two.
  std::vector<int64_t> sizes;
  /// Whether the first class value is for "nothing here". It is never chosen, and classes count from the next.
  bool background = false;
  ScoreFactor objectness, classes;
  int64_t capacity = 0;
  /// For each head.
  std::vector<int64_t> cells;
  /// The four numbers of a View, for each Part of each head.
  std::vector<int64_t> views;
  static constexpr auto Fields() {
    return std::tuple{Field{"sizes", &DetPost::sizes},
                      Field{"background", &DetPost::background},
                      Field{"objectness", &DetPost::objectness},
                      Field{"classes", &DetPost::classes},
                      Field{"capacity", &DetPost::capacity},
                      Field{"cells", &DetPost::cells},
                      Field{"views", &DetPost::views}};
  }

  View view(size_t head, Part part) const;
  void set_view(size_t head, Part part, View view);
  int64_t first_class() const { return background ? 1 : 0; }
  /// Without the background. A cell with only an objectness has one class.
  int64_t class_count() const { return std::max<int64_t>(sizes[kClasses] - first_class(), 1); }
  Part gate_part() const { return sizes[kObjectness] > 0 ? kObjectness : kClasses; }
  bool has_two_factors() const { return sizes[kObjectness] > 0 && sizes[kClasses] > 0; }

  std::optional<Levels> GateLevels(size_t head, Types inputs) const;
  /// The least stored value whose gate reaches the threshold, or levels.end() if none does.
  int32_t LeastPassingLevel(const Levels& levels, float threshold) const;

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const;
  void Evaluate(Tensors inputs, std::span<Tensor> results) const;
};

/// Turns DetPost's records and count into a list of (left, top, right, bottom, score, class, keypoints).
struct DecodeBoxes {
  static constexpr OpInfo kInfo = {.name = "decode_boxes", .inputs = 2};
  static constexpr int64_t kRowHeader = 6;
  static constexpr size_t kHeadNumbers = 5;

  /// A box is two pairs of values, with a Formula for each pair: the least and the greatest position, or else the
  /// centre and the size.
  bool corners = false;
  std::string first, second;
  /// Whether each pair, of a keypoint too, has y before x.
  bool y_first = false;
  /// If above 1, each of the four values is a distribution over this many bins, and is the expected index under their
  /// softmax, as in YOLOv8's distribution focal loss (DFL).
  int64_t bins = 1;
  /// A keypoint is a pair for this formula. Further values, such as its visibility, may follow.
  std::string keypoint;
  int64_t keypoint_size = 2;
  /// For each head: the grid's width and height, the stride, and the anchor's width and height.
  std::vector<float> heads;
  /// Each has x and then y. Positions in the network's input are multiplied by `scale`, and `offset` is added.
  std::vector<float> input, scale, offset;
  /// Whether a keypoint's further values go through a sigmoid.
  bool keypoint_logits = false;
  static constexpr auto Fields() {
    return std::tuple{Field{"corners", &DecodeBoxes::corners},
                      Field{"first", &DecodeBoxes::first},
                      Field{"second", &DecodeBoxes::second},
                      Field{"y_first", &DecodeBoxes::y_first},
                      Field{"bins", &DecodeBoxes::bins},
                      Field{"keypoint", &DecodeBoxes::keypoint},
                      Field{"keypoint_size", &DecodeBoxes::keypoint_size},
                      Field{"heads", &DecodeBoxes::heads},
                      Field{"input", &DecodeBoxes::input},
                      Field{"scale", &DecodeBoxes::scale},
                      Field{"offset", &DecodeBoxes::offset},
                      Field{"keypoint_logits", &DecodeBoxes::keypoint_logits}};
  }

  int64_t head_count() const { return static_cast<int64_t>(heads.size() / kHeadNumbers); }

  StatusOr<TensorType> InferType(Types inputs) const;
  Status Evaluate(Tensors inputs, Tensor& result) const;
};

/// Greedy non-maximum suppression of a list of boxes. A box is dropped if its intersection with one that was kept is
/// more than `iou_threshold` of their union, or if it is not finite. Operands and results are a list and its count.
struct SuppressBoxes {
  static constexpr OpInfo kInfo = {.name = "nms", .inputs = 2};
  float iou_threshold;
  /// Whether a box drops only those of its own class.
  bool per_class;
  static constexpr auto Fields() {
    return std::tuple{Field{"iou_threshold", &SuppressBoxes::iou_threshold},
                      Field{"per_class", &SuppressBoxes::per_class}};
  }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const;
  void Evaluate(Tensors inputs, std::span<Tensor> results) const;
};

}  // namespace kiln

// What a compiled network takes, gives, needs and does: the same from C++, C and `kiln info`.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/base/quantization_loss.h"
#include "kiln/base/tensor.h"

namespace kiln {

/// How a picture of another size is brought to an input's.
struct Fit {
  enum class Kind : uint8_t {
    kStretch,
    /// Keeps the centre: `amount` of the largest part that has the input's proportions.
    kCrop,
    /// Keeps the proportions, puts the picture at the top left, and fills the rest with the pixel value `amount`.
    kLetterbox,
  };
  Kind kind = Kind::kStretch;
  double amount = 0;

  bool operator==(const Fit&) const = default;
};

/// "stretch", "crop:0.875" or "letterbox:114".
std::string ToString(const Fit& fit);
std::optional<Fit> ParseFit(std::string_view text);

/// How RGB pixels became the source model's input: real = (pixel - mean) / deviation, in the model's order of channels.
struct Normalization {
  /// One value, or one for each channel. Both are empty if nothing is normalised.
  std::vector<float> mean, deviation;
  bool bgr = false;

  bool operator==(const Normalization&) const = default;
};

/// How a camera stores a pixel, where the tensor's shape does not tell. RGB565 has red in its top bits.
enum class PixelCoding : uint8_t { kPlain, kBgr888, kRgb565, kRgb565BigEndian };
/// "", "bgr888", "rgb565" or "rgb565-be".
std::string_view Name(PixelCoding coding);
constexpr PixelCoding Last(PixelCoding) { return PixelCoding::kRgb565BigEndian; }

struct TensorInfo {
  std::string name;
  TensorType type;
  Layout layout = Layout::kNone;
  /// For an input. It is the caller's job, which Dataset does.
  Fit fit;
  /// For an input. It is compiled in.
  Normalization normalization;
  /// For an input that takes a camera's frame.
  PixelCoding pixel_coding = PixelCoding::kPlain;
  /// For an input that the caller may leave out. Such inputs come last. It has the input's type, float32 or int32.
  std::optional<Tensor> default_value;
  /// For an output that is not the model's own, but a tensor inside it that was named with `--keep`.
  bool kept = false;

  /// These three are for a tensor that has a layout.
  int64_t height() const { return type.shape[layout == Layout::kNhwc ? 1 : 2]; }
  int64_t width() const { return type.shape[layout == Layout::kNhwc ? 2 : 3]; }
  int64_t channels() const { return type.shape[ChannelAxis(layout)]; }

  bool operator==(const TensorInfo&) const = default;
};

struct MemoryUse {
  std::string space;
  int64_t bytes = 0;
  /// The largest sum of live bytes in the chosen order of steps. A file from another compiler does not tell.
  std::optional<int64_t> lower_bound;

  bool operator==(const MemoryUse&) const = default;
};

struct StepInfo {
  std::string name;
  std::string op;
  std::string device;
  std::vector<Shape> input_shapes;
  std::vector<Shape> output_shapes;
  /// Multiply-accumulates of the model's own arithmetic.
  int64_t macs = 0;
  /// Why a preferred device declined the step, and anything else that the user should know about it.
  std::vector<std::string> notes;
  /// On the real device, by the target's cost model, if it has one.
  std::optional<double> estimated_us;
  /// How the results are stored, with the shapes above. A file from another compiler does not tell.
  std::vector<TensorType> output_types;

  bool operator==(const StepInfo&) const = default;
};

/// The operators around the network, from a camera's frame to detections.
struct PipelineInfo {
  struct Step {
    std::string op;
    /// "network", "folded" (into weights or a neighbour, so that it costs nothing) or "caller".
    std::string where;
    /// For people: "640x480 to 224x224, letterbox:114, bilinear".
    std::string detail;

    bool operator==(const Step&) const = default;
  };

  /// One anchor of one grid, as DetPost reads its scores.
  struct Head {
    int64_t cells = 0;
    /// 8 or 32. The members after it are for 8.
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

    bool operator==(const Detector&) const = default;
  };

  std::vector<Step> steps;
  std::optional<Detector> detector;
  /// The options that made the steps, from which `kiln run` and the firmware's C do the caller's part.
  std::map<std::string, std::string, std::less<>> options;

  bool operator==(const PipelineInfo&) const = default;
};

/// A way in which the network was compiled that its caller has to know of.
struct Tag {
  std::string name;
  /// What it means for the caller, as a sentence.
  std::string consequence;

  bool operator==(const Tag&) const = default;
};

struct NetInfo {
  std::string target;
  std::string format;
  std::string stage = "generated";
  /// The narrowest weights: 32 for a float network.
  int bits = 32;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<MemoryUse> memory;
  std::vector<StepInfo> steps;
  /// The firmware that can run the file, for a target that has several kinds.
  std::vector<std::string> firmware;
  /// What the user should know about the file as a whole.
  std::vector<std::string> notes;
  /// The narrowest results of layers that have weights: 32 for a float network.
  int activation_bits = 32;
  /// What enters the first layer that an accelerator runs, if one runs any.
  std::optional<Shape> accelerator_input;
  PipelineInfo pipeline;
  std::vector<Tag> tags;
  /// Present if the network was calibrated.
  std::optional<QuantizationLoss> quantization;

  bool operator==(const NetInfo&) const = default;
};

/// One line of JSON. In names, bytes that are not UTF-8 become U+FFFD.
std::string ToJson(const NetInfo& info);
StatusOr<NetInfo> NetInfoFromJson(std::string_view text);

}  // namespace kiln

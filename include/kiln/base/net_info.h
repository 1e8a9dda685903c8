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

/// How a picture is resized to an input.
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

struct TensorInfo {
  std::string name;
  TensorType type;
  Layout layout = Layout::kNone;
  /// For an input. The caller applies it, as Dataset does.
  Fit fit;
  /// For an input. It is compiled in.
  Normalization normalization;
  /// The name of the format of a camera's frame, where the tensor's shape does not tell it.
  std::string pixel_coding;
  /// For an input that the caller may leave out. Such inputs come last. It has the input's type, float32 or int32.
  std::optional<Tensor> default_value;
  /// For an output that is not the model's own, but a tensor inside it that was named with `--keep`.
  bool kept = false;
  /// For an output whose length along `counted_axis` depends on the data. Its shape is then a capacity, and the output
  /// of this name, an int32[1], says how much of that is used. The rest is zero.
  std::string count;
  int64_t counted_axis = 0;

  /// These three are for a tensor that has a layout.
  int64_t height() const { return type.shape[layout == Layout::kNhwc ? 1 : 2]; }
  int64_t width() const { return type.shape[layout == Layout::kNhwc ? 2 : 3]; }
  int64_t channels() const { return type.shape[ChannelAxis(layout)]; }

  bool operator==(const TensorInfo&) const = default;
};

/// A tensor that lasts from one run of a session to the next.
struct StateInfo {
  std::string name;
  TensorType type;
  /// The bytes that it starts with, repeated to fill it. Empty for zeros.
  Bytes initial;

  static StateInfo Of(std::string name, const Tensor& initial_value);
  /// Writes the initial value. `memory` has the tensor's size.
  void Reset(std::span<uint8_t> memory) const;

  bool operator==(const StateInfo&) const = default;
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
  /// What its device runs, if that has a name.
  std::string kernel;
  /// The bytes of the file that belong to it, for a format where those can far exceed its weights.
  std::optional<int64_t> file_bytes;

  bool operator==(const StepInfo&) const = default;
};

/// A way in which the network was compiled that its caller has to know of.
struct Tag {
  std::string name;
  /// What it means for the caller, as a sentence.
  std::string consequence;

  bool operator==(const Tag&) const = default;
};

/// What generated source needs of a microcontroller, in bytes.
struct Footprint {
  /// As `--cpu` names it.
  std::string cpu;
  /// Flash holds these two. The code is an estimate, which errs high.
  int64_t weights = 0, code = 0;
  /// RAM holds these two. The stack is a bound, without interrupts.
  int64_t arena = 0, stack = 0;

  int64_t flash() const { return weights + code; }
  bool operator==(const Footprint&) const = default;
};

/// A named dimension whose size is chosen when the network runs.
struct Dimension {
  struct Axis {
    size_t input, axis;
    bool operator==(const Axis&) const = default;
  };

  std::string name;
  /// The size for which the NetInfo's shapes are given.
  int64_t size = 0;
  /// The sizes that the file has plans for. Empty if it takes any.
  std::vector<int64_t> sizes;
  /// Where the inputs have it.
  std::vector<Axis> axes;

  bool operator==(const Dimension&) const = default;
};

/// Such as "batch=1, tokens=128".
std::string DescribeSizes(std::span<const Dimension> dimensions);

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
  /// Extensions from other modules, each a JSON object under its own key. kiln/pipeline/info.h reads "pipeline".
  std::map<std::string, std::string, std::less<>> sections;
  std::vector<Tag> tags;
  /// Present if the network was calibrated.
  std::optional<QuantizationLoss> quantization;
  /// Likely faults in another compiler's file. The JSON has these among the notes.
  std::vector<std::string> warnings;
  std::vector<StateInfo> state;
  /// Whether the file itself keeps nothing: it takes the state after its inputs, and gives it back after its outputs.
  /// The file's own description and its Plan list the state there too. A Program hides that, and carries it over.
  bool passes_state = false;
  std::optional<Footprint> footprint;
  /// Empty if all sizes are fixed.
  std::vector<Dimension> dimensions;

  /// The size of a saved state, which is the tensors end to end.
  int64_t state_bytes() const;

  bool operator==(const NetInfo&) const = default;
};

/// A run's outputs, with each variable-length one cut to its count.
std::vector<Tensor> UsedParts(const std::vector<TensorInfo>& infos, std::vector<Tensor> outputs);

/// The file bytes of all steps of each name, which is that of a layer of the source model. The largest come first.
std::vector<std::pair<std::string, int64_t>> FileBytesByLayer(const NetInfo& info);

/// Drops the inputs and outputs that only pass the state, as a Program does. The lists must hold them.
NetInfo WithoutPassedState(NetInfo info);

/// One line of JSON. In names, bytes that are not UTF-8 become U+FFFD.
std::string ToJson(const NetInfo& info);
StatusOr<NetInfo> NetInfoFromJson(std::string_view text);

}  // namespace kiln

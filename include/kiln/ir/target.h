// A Target describes a machine: its devices, its memories and the files that it runs. What each device can do is in its
// converters (converter.h). Import, optimisation, quantisation and memory planning are shared. Register one with
// KILN_REGISTER(Target{...}).
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/base/plan.h"
#include "kiln/ir/converter.h"
#include "kiln/ir/pass.h"

namespace kiln {

/// How far a graph has come. docs/architecture.md says what happens on the way to each.
enum class Stage : uint8_t { kParsed, kOptimized, kQuantized, kAdapted, kGenerated };
std::string_view Name(Stage stage);

struct MemorySpace {
  std::string_view name = kMainMemory;
  int64_t capacity = int64_t{1} << 40;
  int64_t alignment = kAlignment;
  /// The bytes that a tensor takes here.
  std::function<int64_t(const TensorType&)> bytes = &TensorType::byte_size;
  /// Whether the caller's input can be put straight here, when all of its readers want it here.
  bool takes_inputs = false;
};

struct Device {
  std::string_view name;
  /// Where its results are. If that is not main memory, the device has a converter for Copy, to move tensors both ways.
  std::string_view memory = kMainMemory;
  /// If not, its converters never see a float64 tensor.
  bool has_float64 = false;
};

/// All that the quantiser knows of a target, beside its converters. An activation has one scale and zero point. Weights
/// are signed and symmetric, with a scale for each output channel. Biases stay float, for the target to scale.
struct QuantizationScheme {
  DType activations = DType::kUInt8;
  /// Whether `--weights-bits 16` may be chosen.
  bool has_16_bit_weights = false;
  /// No input can take a filter's sum of (input - zero point) * weight beyond a signed integer of this many bits.
  int accumulator_bits = 32;
  /// Whether a layer can multiply and shift each channel by constants after its activation function, at no cost.
  bool rescales_after_activation = false;
};

/// An option of the compiler, as `--help` and the C API show it.
struct OptionInfo {
  std::string_view key;
  /// What stands for the value in the help text. Empty for a flag.
  std::string_view value_name;
  std::string_view help;
  bool repeatable = false;
  /// The first stage that depends on it. A stage file from before that one can still be given another value.
  Stage stage = Stage::kOptimized;
};

/// What the user chose.
struct TargetSettings {
  std::string format;
  /// Values of the target's own options. A flag is present only if it is on.
  std::map<std::string, std::string, std::less<>> options;
  int weight_bits = 8;
  /// False for every node of a float compile, and for layers that are to stay in float.
  NodePredicate will_quantize = [](const Node&) { return false; };

  /// The output's name without its folder and suffix, for a format whose files refer to each other.
  std::string name = "net";
  /// Whether to give up speed for less main memory.
  bool least_memory = false;
  /// The most bytes of main memory that the program may need.
  std::optional<int64_t> memory_limit;
  /// Off for debugging: then each node stays a step of its own, or no tensor's bytes serve another.
  bool fuse = true, share_memory = true;
};

/// A file that goes beside the output, with this suffix in place of the output's own.
struct Companion {
  std::string suffix;
  Bytes bytes;
  /// How many of the first bytes are the same in every such file. One that starts otherwise is the user's own, and is
  /// not replaced.
  size_t signature_bytes = 0;
};

struct Format {
  std::string_view name;
  /// The end of an output file's name that selects this format, such as ".kmodel".
  std::string_view suffix;
  /// It may complete the plan's NetInfo with what only the writer knows.
  std::function<StatusOr<Bytes>(Plan&, const TargetSettings&)> write;
  /// Optional. Called after `write`.
  std::function<StatusOr<std::vector<Companion>>(const Plan&, const TargetSettings&)> write_companions;
};

struct Schedule;  // In schedule.h.

struct Target {
  std::string_view name;
  std::string_view summary;
  /// In order of preference.
  std::vector<Device> devices;
  /// A target whose devices, converters and passes come after this one's. Device names must not clash.
  std::string_view fallback;
  /// Main memory first.
  std::vector<MemorySpace> memories = {MemorySpace{}};
  /// Absent if the target runs float networks only.
  std::optional<QuantizationScheme> quantization;
  /// The first is the default.
  std::vector<Format> formats;
  std::vector<OptionInfo> options;
  /// Optional. Passes for kOptimized run after the shared float rewrites and before devices are assigned. Passes for
  /// kAdapted run after converters have lowered their nodes and before copies are inserted.
  std::function<void(Stage, const TargetSettings&, PassManager&)> add_passes;
  /// Optional. A last look at the layers in their order, before memory is planned. It may merge neighbours.
  std::function<Status(Schedule&, const TargetSettings&)> merge_layers;
  /// Its programs run at full speed in this process. That makes it the default, and the one that calibration runs on.
  bool native = false;
};

/// Every registered target, by name.
std::vector<const Target*> Targets();
StatusOr<const Target*> FindTarget(std::string_view name);

/// A target with its fallbacks resolved and its converters indexed: what the shared stages work against.
class Machine {
 public:
  static StatusOr<Machine> For(const Target& target);

  const Target& target() const { return *targets_.front(); }
  /// The target, then its fallbacks.
  std::span<const Target* const> targets() const { return targets_; }
  /// In order of preference.
  std::span<const Device> devices() const { return devices_; }

  /// The target that has this device, which must be one of devices().
  const Target& OwnerOf(std::string_view device) const;

  /// Each is null if there is none.
  const Device* device(std::string_view name) const;
  const MemorySpace* memory(std::string_view name) const;
  const RegisteredConverter* converter(std::string_view device, std::string_view op) const;
  /// The converter on the node's own device.
  const RegisteredConverter* converter(const Node& node) const { return converter(node.device, node.op().name()); }

  /// Whether the value stays inside one layer, because its only reader extends the layer that makes it.
  bool IsInternal(const Value* value) const;
  /// What the node's layer stores: the node's own result, or that of the last node that extends it.
  Value* LayerResult(const Node& node) const;

 private:
  std::vector<const Target*> targets_;
  std::vector<Device> devices_;
  std::map<std::pair<std::string_view, std::string_view>, const RegisteredConverter*> converters_;
};

}  // namespace kiln

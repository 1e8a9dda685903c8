// A Target describes a machine: its devices, its memories and the files that it runs. What each device can do is in its
// converters (converter.h). Import, optimisation, quantisation and memory planning are shared. Register one with
// KILN_REGISTER(Target{...}).
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/base/plan.h"
#include "kiln/ir/converter.h"
#include "kiln/ir/pass.h"
#include "kiln/ir/region.h"

namespace kiln {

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

  /// Optional. Replaces a region with nodes whose converters have `convert`, usually of the device's own ops. It gets
  /// the device's nodes that nothing else would convert, once all others have been lowered. Rewriter::Rebuild gives a
  /// new node the device, and what is left without a reader is erased.
  std::function<Status(Graph&, const Region&, const TargetSettings&)> compile_region;
  /// Optional. By default the regions are ConnectedRegions, or with `--no-fusion` single nodes.
  std::function<std::vector<Region>(const Graph&, std::span<Node* const>)> partition;
  /// Optional. These passes run just before its regions are found.
  std::function<void(const TargetSettings&, PassManager&)> add_region_passes;
};

/// All that the quantiser knows of a target, beside its converters. An activation has one scale and zero point. Weights
/// are signed and symmetric, with a scale for each output channel. Biases stay float, for the target to scale.
struct QuantizationScheme {
  DType activations = DType::kUInt8;
  /// Whether `--weights-bits 16` may be chosen.
  bool has_16_bit_weights = false;
  /// The accumulator's width: for any input, a filter's sum of (input - zero point) * weight fits so many signed bits.
  int accumulator_bits = 32;
  /// Optional. Whether an epilogue can apply a per-channel factor and offset after this activation function.
  NodePredicate rescales_after_activation;
  /// Whether it runs an already quantised model with its own encodings. If not, the model is converted to this scheme.
  bool runs_any_encoding = false;
  /// If above 1, each distinct per-channel factor after an activation has a cost. The factors are then a few powers of
  /// this number, and channels that share a factor share an offset.
  double rescale_step = 1;
  /// Whether its activation functions are approximations, to be fitted to Node::spreads.
  bool approximates_activations = false;
};

/// A file that goes beside the output, with this suffix in place of the output's own.
struct Companion {
  std::string suffix;
  Bytes bytes;
  /// The length of the prefix that every such file shares. An existing file that starts otherwise is the user's own,
  /// and is not overwritten.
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
  /// Whether `write` takes the constants as Plan::tensors.
  bool takes_tensors = false;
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
  /// kAdapted run after nodes are lowered and regions compiled, and before copies are inserted.
  std::function<void(Stage, const TargetSettings&, PassManager&)> add_passes;
  /// Optional. Sees the layers in execution order, before memory is planned, and may merge neighbours.
  std::function<Status(Schedule&, const TargetSettings&)> merge_layers;
  /// Optional. Advice for the error when no device takes some nodes. Empty if no option would help.
  std::function<std::string(const TargetSettings&)> advice;
  /// It is used when no target is named, and calibration runs on it.
  bool is_default = false;
  /// Its programs run at full speed in this process, and not in a simulator, so their times mean something.
  bool runs_on_host = false;
  /// Its formats store Plan::state. If not, they get the state as further inputs and outputs (NetInfo::passes_state).
  bool keeps_state = false;
  /// Optional, for a target whose own options change its scheme or its converters. It edits a copy of the target.
  std::function<void(const OptionValues&, Target&)> configure;
  /// Each takes the place of the registered converter for its device and op, if there is one.
  std::vector<RegisteredConverter> converters;
  /// How many size levels it has, from the fastest code to the smallest. The first level whose file the format does not
  /// refuse as TooLarge is used, or with `--optimize memory` the one with the least file size plus main memory.
  int size_levels = 1;
  /// Whether a network may end in ops that no device has. That tail is then left to the caller (PipelineInfo::tail).
  bool leaves_tails = false;
};

/// Every registered target, by name.
std::vector<const Target*> Targets();
StatusOr<const Target*> FindTarget(std::string_view name);

/// By op, the sentences of a device's limits. A target's own ops are left out, since no model can contain them.
std::map<std::string_view, std::vector<std::string>> LimitsOf(const Target& target, const Device& device);

/// A target with its fallbacks resolved and its converters indexed: what the shared stages work against.
class Machine {
 public:
  static StatusOr<Machine> For(const Target& target, const OptionValues& options = {});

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

  /// Whether some device has a converter for the op.
  bool Knows(std::string_view op) const;

  /// Whether the value stays inside one layer, because its only reader fuses into that layer's epilogue.
  bool IsInternal(const Value* value) const;
  /// What the node's layer stores: the node's own result, or that of the last node of its epilogue.
  Value* LayerResult(const Node& node) const;

 private:
  std::shared_ptr<Target> configured_;
  std::vector<const Target*> targets_;
  std::vector<Device> devices_;
  std::map<std::pair<std::string_view, std::string_view>, const RegisteredConverter*> converters_;
};

}  // namespace kiln

// A converter teaches one device one op. It registers itself from its own file:
//
//   KILN_REGISTER_CONVERTER(kNpu, Converter<Conv2D>{
//       .limits = {{"the stride is 1", [](NodeRef<Conv2D> conv) { return conv->window.x.stride == 1; }}},
//       .convert = ConvertConv,
//   });
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "kiln/base/plan.h"
#include "kiln/base/registry.h"
#include "kiln/ir/graph.h"
#include "kiln/ir/ops/elementwise.h"
#include "kiln/ir/rewrite.h"
#include "kiln/ir/target_settings.h"

namespace kiln {

class Machine;  // In target.h.

struct DeviceId {
  std::string_view target;
  std::string_view name;
};

/// How a device reads and writes the real values of an op.
enum class Precision : uint8_t {
  kFloat,
  kQuantized,
  /// Quantised if all its operands already are, and otherwise float. No conversion is added for its sake.
  kEither,
  /// It runs in either, but is so much faster in integers that its operands are worth converting.
  kPreferQuantized,
  /// Only what it holds is quantised, and its operands and results stay as they are. That is dynamic quantisation for a
  /// layer, whose weights are integers and whose input rows are scaled at run time, or the bodies of a branch or loop.
  kInside,
};

/// What a converter asks of the calibrated ranges.
struct RangeFixes {
  /// Pairs of values that must have one scale and zero point.
  std::vector<std::pair<const Value*, const Value*>> shared;
  /// Values whose range must include one that is known beforehand.
  std::vector<std::pair<const Value*, Range>> covered;
};

/// The range fix-up of an op that copies stored integers, such as a concat: its operands take its result's range.
void ShareResultRange(Node& node, RangeFixes& fixes);

/// Aliasing: how a layer's result may share bytes with its inputs.
enum class Sharing : uint8_t {
  kNone,
  /// The result may overwrite an input of the same size whose live range ends here.
  kInPlace,
  /// The result is the bytes of input 0 from Layer::view_offset on, and nothing runs. It may go past the input's end.
  kView,
  /// The result is the inputs end to end. If they can be placed so, nothing runs.
  kConcat,
  /// The result aliases input 0, which nothing else reads, and the kernel writes one more part of it.
  kContinue,
};

/// A node as its device runs it. Addresses are not known yet: the scheduler makes this a Step with buffers.
struct Layer {
  std::string kernel;
  /// Its parameters: as bytes, or in a type of the device's own.
  Bytes arguments;
  std::shared_ptr<const Command> command;
  /// What the kernel reads: values of the graph, and tensors that the converter made, such as packed weights.
  std::vector<std::variant<const Value*, Tensor>> inputs;
  Sharing sharing = Sharing::kNone;
  /// A multiple of the memory's alignment.
  int64_t view_offset = 0;
  /// Main memory that the kernel needs while it runs.
  int64_t scratch_bytes = 0;
  std::vector<std::string> notes;
  /// Whether it can fail at run time. A failed run must leave the state unchanged, so no state is overwritten before
  /// it.
  bool may_fail = false;
};

/// The conversion of an op whose result is its operand's bytes.
StatusOr<Layer> ConvertToView(Node& node);

/// The conversion of If and Loop, for a target whose formats can hold a Control. Their bodies are compiled as the
/// network is. On a machine without these converters, loops are unrolled and both branches run.
StatusOr<Layer> ConvertToControl(Node& node);

/// `Ref` is NodeRef<Op> as a converter is written, and Node& as it is stored.
template <class Ref>
struct BasicConverter {
  struct Limit {
    /// The predicate takes the node, and may also take the TargetSettings.
    template <class Predicate>
    Limit(std::string_view its_sentence, Predicate predicate) : sentence(its_sentence) {
      if constexpr (std::is_invocable_v<Predicate, Ref>) {
        holds = [predicate](Ref node, const TargetSettings&) { return predicate(node); };
      } else {
        holds = std::move(predicate);
      }
    }

    /// What must be true, as in "the kernel is 1x1 or 3x3". The user sees it when it is not.
    std::string_view sentence;
    std::function<bool(Ref, const TargetSettings&)> holds;
  };

  /// Legality: whether the device can run the node. They are checked in order, so each may assume those before it, and
  /// the functions below may assume them all.
  std::vector<Limit> limits;
  /// Optional. Profitability: whether running the node there is worth the copies to and from the device. If not, it
  /// goes to a later device that can run it. Its operands' producers have their devices already.
  std::function<bool(Ref, const Machine&, const TargetSettings&)> pays;
  Precision precision = Precision::kFloat;
  /// Optional, where either precision will do. If it is false the node is always float. It is asked before
  /// quantisation too, so it must accept tensors that have no encoding yet.
  std::function<bool(Ref)> has_integer_form;
  /// Optional. Whether the node fuses into the epilogue of the layer that makes its operand 0, as an activation can. If
  /// nothing else reads that operand it is never stored, and so never rounded. The target fuses the two nodes.
  std::function<bool(Ref)> extends_layer;
  /// Optional, for Precision::kInside. The same op, set to round as it does on the device once it is quantised.
  std::function<Op(Ref)> with_roundings;
  /// Optional. Called after calibration, if the node is to be quantised.
  std::function<void(Ref, RangeFixes&)> fix_ranges;
  /// The memory space that each operand must be in: main, for any that is not listed. Constants stay where they are.
  /// For an op with any number of operands, the first entry is for all.
  std::vector<std::string_view> input_memory;

  /// A converter has at most one of these two. `lower` rewrites the node as other ops, usually the device's own, when
  /// the graph is adapted; those ops then need a converter with `convert`. With neither, the node is compiled as a part
  /// of a region (Device::compile_region).
  std::function<StatusOr<Value*>(Ref, Rewriter&)> lower;
  std::function<StatusOr<Layer>(Ref)> convert;
};

template <OpDefinition T>
using Converter = BasicConverter<NodeRef<T>>;

struct RegisteredConverter : BasicConverter<Node&> {
  DeviceId device;
  std::string_view op;

  /// The first that does not hold, or null.
  const Limit* BrokenLimit(Node& node, const TargetSettings& settings) const;
};

/// The sentence that the user sees for a converter's `pays`.
inline constexpr std::string_view kPays = "the op saves more time than copies to and from it cost";

template <OpDefinition T>
RegisteredConverter MakeRegisteredConverter(DeviceId device, const Converter<T>& typed) {
  const auto erase = []<class Result, class... Rest>(const std::function<Result(NodeRef<T>, Rest...)>& function) {
    std::function<Result(Node&, Rest...)> erased;
    if (function) erased = [function](Node& node, Rest... rest) { return function(NodeRef<T>(node), rest...); };
    return erased;
  };
  RegisteredConverter converter{{{},
                                 erase(typed.pays),
                                 typed.precision,
                                 erase(typed.has_integer_form),
                                 erase(typed.extends_layer),
                                 erase(typed.with_roundings),
                                 erase(typed.fix_ranges),
                                 typed.input_memory,
                                 erase(typed.lower),
                                 erase(typed.convert)},
                                device,
                                T::kInfo.name};
  for (const auto& limit : typed.limits) converter.limits.emplace_back(limit.sentence, erase(limit.holds));
  return converter;
}

/// The operands whose precision is the node's: all but weights, biases and plain integers.
std::vector<size_t> ActivationOperands(const Node& node);

// Predicates that many limits use.

inline constexpr std::string_view kConstantWeights = "the weights and bias are constants";
bool HasConstantWeights(const Node& node);

/// Whether every operand and result stands for float32 values.
bool IsRealValued(const Node& node);

}  // namespace kiln

#define KILN_REGISTER_CONVERTER(device, ...) KILN_REGISTER(::kiln::MakeRegisteredConverter(device, __VA_ARGS__))

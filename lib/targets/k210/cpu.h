// What the converters for the K210's CPU share. An op that the firmware has no single kernel for is decomposed by a
// pattern. That happens after the KPU has taken its part, since it may depend on the op's neighbours and on the
// firmware.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "targets/k210/firmware.h"
#include "targets/k210/steps.h"

namespace kiln::k210 {

/// Gives the graph the inputs and outputs that firmware expects: NCHW at both ends, and float32 results.
Pass UseFirmwareInterface();

/// A kmodel has no int8. This makes an int8 input uint8, and any other tensor that the quantiser has left so.
Pass UseUnsignedBytes();

/// Leaves it to the caller to quantise a float input that is read only as uint8.
Pass TakeQuantizedInputs();

/// Whether outputs that are only dequantised are to stay bytes.
bool WantsByteOutputs(const Graph& graph, const TargetSettings& settings);
Pass GiveQuantizedOutputs(const TargetSettings& settings);

/// Makes an 8-bit input float32, and quantises it on the CPU, unless it is an image.
Pass TakeFloatsUnlessImages();

/// Legalisation: rewrites the CPU's nodes into the kernels that the chosen firmware has.
Pass LegalizeForCpu(const TargetSettings& settings);

std::vector<Pattern> ConversionPatterns();
std::vector<Pattern> ArithmeticPatterns();
std::vector<Pattern> LayerPatterns();
std::vector<Pattern> MovementPatterns();
std::vector<Pattern> ResizePatterns();

/// Whether the firmware's resize kernel samples as this Take or Resample does.
bool IsResize(const Node& node);

/// Converts a Unary, or a power or PReLU by one constant.
StatusOr<Layer> ConvertFunction(Node& node);

/// Makes a lookup table of each elementwise function from uint8 to uint8.
Match Tabulate(Node& node, Rewriter& rewriter);

/// Moves an op before the dequantisation of its operands. It is for v3, which has few functions of floats.
Match RunOnBytes(Node& node, Rewriter& rewriter);

// For the early v4 runtimes, which have no tables, no uint8 arithmetic and no stack programs.
Match RunInFloat(Node& node, Rewriter& rewriter);
Match DecomposeFunction(Node& node, Rewriter& rewriter);

/// Builds the replacement of a node on the CPU. The new nodes are placed there too.
class CpuBuilder {
 public:
  using Result = StatusOr<Value*>;

  CpuBuilder(Node& original, Rewriter& rewriter) : original_(original), rewriter_(rewriter) {}

  Result Add(Op op, Operands inputs) {
    Result result = rewriter_.Rebuild(original_, std::move(op), inputs);
    if (result.ok()) (*result)->producer().device = kCpu.name;
    return result;
  }
  Result Apply(Binary::Kind kind, const Result& a, const Result& b) { return Add(Binary{kind}, {a, b}); }
  /// A constant of one element, with the rank of the original's result.
  Value* Scalar(float value) {
    return rewriter_.Constant(Tensor::Of<float>(Shape(original_.result()->shape().size(), 1), {value}));
  }
  Match Replace(const Result& replacement) { return rewriter_.Replace(original_, replacement); }

 private:
  Node& original_;
  Rewriter& rewriter_;
};

/// In the order of v4::BinaryOp.
inline constexpr Binary::Kind kBinaryKinds[] = {Binary::Kind::kAdd, Binary::Kind::kSub, Binary::Kind::kMul,
                                                Binary::Kind::kDiv, Binary::Kind::kMin, Binary::Kind::kMax};

inline constexpr std::string_view kRealValued = "tensors are real-valued";

inline constexpr std::string_view kKmodelElements = "elements are float32 or 8-bit";
bool HasKmodelElements(const Node& node);

/// The limit of an op that v3 lacks at any precision, so that such a model is refused before calibration. The v3 writer
/// finds the other cases.
inline constexpr std::string_view kMayBeV4 = "the file may be kmodel v4";
inline bool MayBeV4(const Node& /*node*/, const TargetSettings& settings) { return !WritesOnlyV3(settings); }

/// The one element of a constant operand.
std::optional<float> ScalarOf(const Value* value);

/// Whether every reader of a value passes `accepts`, looking through those that only move data.
bool EveryReader(const Value* value, const NodePredicate& accepts);

/// Collapses a shape to a kmodel's four axes, by dropping axes of size 1 and merging neighbours that an op treats
/// alike.
class MergedAxes {
 public:
  /// Neighbours of equal kind merge. An axis of kind kDistinct stays alone, even at size 1.
  static constexpr int64_t kDistinct = -1;
  MergedAxes(const Shape& shape, const std::function<int64_t(size_t axis)>& kind);

  bool fits() const { return groups_.size() <= 4; }
  /// The merged sizes of any shape of the original rank.
  v4::Shape4 Sizes(const Shape& shape) const;
  /// The entry of each group's first axis.
  v4::Shape4 Firsts(const std::vector<int64_t>& per_axis, int32_t fill) const;

 private:
  std::vector<std::vector<size_t>> groups_;
};
inline constexpr std::string_view kFourAxes = "at most 4 axes remain when neighbours that it treats alike are merged";

}  // namespace kiln::k210

// What the CPU target's converters share.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/common/axes.h"
#include "kernels/common/codes.h"
#include "kernels/common/reduce_params.h"
#include "kiln/ir/converter.h"
#include "kiln/ir/ops.h"
#include "runtime/cpu/command.h"

namespace kiln::cpu {

inline constexpr DeviceId kCpu = {kTargetName, kDeviceName};

inline kernels::Bounds ToBounds(Range range) { return {range.min, range.max}; }

inline kernels::Axes ToAxes(const Shape& shape, int64_t axis) {
  const AxisSplit split = SplitAtAxis(shape, axis);
  return {Narrow(split.outer), Narrow(split.size), Narrow(split.inner)};
}

/// The number of the enumerator that is spelt as the IR's `name`, but for case and underscores.
StatusOr<uint32_t> FindEnumerator(kernels::EnumSpelling spelling, std::string_view name);

/// The kernels' code for one of the IR's kinds.
template <class Code, class Kind>
StatusOr<Code> CodeOf(Kind kind) {
  KILN_ASSIGN_OR_RETURN(const uint32_t code, FindEnumerator(SpellingOf(Code{}), Name(kind)));
  return static_cast<Code>(code);
}

inline kernels::Element ElementOf(const TensorType& type) { return CodeOf<kernels::Element>(type.dtype).value(); }

inline bool IsFloat64(const Node& node) { return node.result()->type().dtype == DType::kFloat64; }

inline int32_t CountOf(const Node& node) { return Narrow(node.input()->type().element_count()); }

template <class T>
Tensor Vector(const std::vector<T>& values) {
  return Tensor::Of({std::ssize(values)}, values);
}

// "Bytes" here are 8-bit tensors with a per-tensor encoding. The integer kernels take them as uint8, which is also how
// int8 is stored. An op on any other quantised tensor runs in float.

inline bool IsBytes(const TensorType& type) { return type.has_one_scale() && SizeOf(type.dtype) == 1; }
inline bool AllAreBytes(const Node& node) {
  return std::ranges::all_of(node.input_types(), IsBytes) && IsBytes(node.result()->type());
}
/// Whether the type is bytes already, or floats that the quantiser may yet make so.
inline bool MayBeBytes(const TensorType& type) { return IsBytes(type) || type.dtype == DType::kFloat32; }
inline bool AllMayBeBytes(const Node& node) {
  return std::ranges::all_of(node.input_types(), MayBeBytes) && MayBeBytes(node.result()->type());
}

/// For uint8.
inline kernels::ByteEncoding ToByteEncoding(const TensorType& type) {
  const Quantization quantization = type.quantization.value_or(Quantization::PerTensor(1, 0));
  return {quantization.scale(), quantization.zero_point()};
}

/// The bytes from 0 to 255 as a tensor of [1, 256], with the encoding of `type`: the domain of a lookup table.
Tensor EveryByte(const TensorType& type);

template <class T>
Converter<T> EitherPrecision(std::function<bool(NodeRef<T>)> has_integer_form,
                             std::function<StatusOr<Layer>(NodeRef<T>)> convert) {
  return {
      .precision = Precision::kEither, .has_integer_form = std::move(has_integer_form), .convert = std::move(convert)};
}

using LayerInputs = decltype(Layer::inputs);

inline LayerInputs InputsOf(const Node& node) { return {node.inputs().begin(), node.inputs().end()}; }

/// Its scratch memory, and whether it may run in place, follow from the kernels' definitions.
Layer LayerOf(std::vector<kernels::Kernel> list, LayerInputs inputs);
inline Layer LayerOf(const kernels::Kernel& kernel, LayerInputs inputs) {
  return LayerOf(std::vector{kernel}, std::move(inputs));
}

/// Replaces a layer's kernels, and sets the scratch memory that they need.
void SetKernels(Layer& layer, std::vector<kernels::Kernel> list);
/// Empty for a layer of another device, or one that runs nothing.
std::span<const kernels::Kernel> KernelsOf(const Layer& layer);

/// One operand's access pattern: its strides along the axes of the loop nest, and its first element.
struct Walk {
  Shape strides;
  int64_t first = 0;
};

/// Loops over `shape`, with neighbouring axes coalesced wherever all three walks allow it. An empty walk stays at 0.
kernels::Loops MakeLoops(const Shape& shape, const Walk& a, const Walk& b, const Walk& out);
/// The loop nest over an elementwise node's result, with its operands `a` and `b` broadcast.
kernels::Loops BroadcastLoops(const Node& node, size_t a, size_t b);
StatusOr<kernels::ReduceParams> ToReduceParams(NodeRef<Reduce> reduce);

}  // namespace kiln::cpu

// What the CPU target's converters share.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/params.h"
#include "kiln/ir/converter.h"
#include "kiln/ir/ops.h"

namespace kiln::cpu {

inline constexpr DeviceId kCpu = {"cpu", "cpu"};

inline kernels::Bounds ToBounds(Range range) { return {range.min, range.max}; }

inline kernels::AxisParams ToAxisParams(const Shape& shape, int64_t axis) {
  const AxisSplit split = SplitAtAxis(shape, axis);
  return {Narrow(split.outer), Narrow(split.size), Narrow(split.inner)};
}

/// The kernels' code for the kind that has this name in the IR.
template <class Code, size_t N>
Code CodeOf(const char* const (&names)[N], std::string_view name) {
  return static_cast<Code>(std::ranges::find(names, name) - names);
}

inline kernels::Element ElementOf(const TensorType& type) {
  return CodeOf<kernels::Element>(kernels::kElementNames, Name(type.dtype));
}

inline bool IsFloat64(const Node& node) { return node.result()->type().dtype == DType::kFloat64; }

template <class T>
Tensor Vector(const std::vector<T>& values) {
  return Tensor::Of({std::ssize(values)}, values);
}

// The integer kernels take uint8 with one scale, which is also how int8 is stored. An op on any other quantised tensor
// runs in float.

inline bool IsBytes(const TensorType& type) { return type.has_one_scale() && SizeOf(type.dtype) == 1; }
inline bool AllAreBytes(const Node& node) {
  return std::ranges::all_of(node.input_types(), IsBytes) && IsBytes(node.result()->type());
}
/// Whether the type is bytes already, or floats that the quantiser may yet make so.
inline bool MayBeBytes(const TensorType& type) { return IsBytes(type) || type.dtype == DType::kFloat32; }
inline bool AllMayBeBytes(const Node& node) {
  return std::ranges::all_of(node.input_types(), MayBeBytes) && MayBeBytes(node.result()->type());
}

/// For bytes: the uint8 type that holds the same real values.
inline TensorType AsUnsigned(const TensorType& type) {
  const Quantization quantization = type.quantization.value_or(Quantization::PerTensor(1, 0));
  const int32_t offset = type.dtype == DType::kInt8 ? -INT8_MIN : 0;
  return {DType::kUInt8, type.shape, Quantization::PerTensor(quantization.scale(), quantization.zero_point() + offset)};
}

/// For uint8.
inline kernels::ByteEncoding ToByteEncoding(const TensorType& type) {
  const Quantization quantization = type.quantization.value_or(Quantization::PerTensor(1, 0));
  return {quantization.scale(), quantization.zero_point()};
}

template <class T>
Converter<T> EitherPrecision(std::function<bool(NodeRef<T>)> has_integer_form,
                             std::function<StatusOr<Layer>(NodeRef<T>)> convert) {
  return {
      .precision = Precision::kEither, .has_integer_form = std::move(has_integer_form), .convert = std::move(convert)};
}

/// A layer over the node's operands, for a float kernel or, if the result is quantised, for its twin.
template <int kInputs, class Params>
Layer RealValuedLayer(const Node& node, const std::string& kernel, const Params& params) {
  Layer layer{.kernel = kernel, .arguments = ToBytes(params), .inputs = {node.inputs().begin(), node.inputs().end()}};
  if (!node.result()->type().quantization) return layer;
  kernels::Quantized<Params, kInputs> quantized{params, {}, ToByteEncoding(node.result()->type())};
  std::ranges::transform(node.input_types(), quantized.inputs, ToByteEncoding);
  layer.kernel = "quantized_" + kernel;
  layer.arguments = ToBytes(quantized);
  return layer;
}

template <class Params>
Layer InPlaceLayer(const Node& node, const std::string& kernel, const Params& params) {
  return {.kernel = kernel, .arguments = ToBytes(params), .inputs = {node.input()}, .sharing = Sharing::kInPlace};
}

/// How one operand is walked: its strides along the axes of the loop nest, and its first element.
struct Walk {
  Shape strides;
  int64_t first = 0;
};

/// Loops over `shape`, with neighbouring axes merged wherever all three walks allow it. An empty walk stays at element
/// 0.
kernels::Loops MakeLoops(const Shape& shape, const Walk& a, const Walk& b, const Walk& out);

}  // namespace kiln::cpu

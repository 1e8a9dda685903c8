// How converters hand kmodel v4 nodes to the writer. A layer's kernel is the opcode's name. Its arguments are the
// element type of its input ranges, that of its output range, and then the opcode's own part of the body.
#pragma once

#include <algorithm>
#include <cfloat>

#include "runtime/k210/kmodel_v4.h"
#include "targets/k210/k210.h"

namespace kiln::k210 {

/// A copy out of KPU RAM. It has no opcode: the writer makes it part of the KPU layer before it.
inline constexpr std::string_view kDownloadKernel = "download";

inline v4::Element ElementOf(const TensorType& type) {
  return type.dtype == DType::kFloat32 ? v4::Element::kFloat32 : v4::Element::kUInt8;
}

/// A layer that reads the node's first operand.
template <Record... Args>
Layer MakeLayer(v4::Opcode opcode, const Node& node, const Args&... args) {
  return {.kernel = std::to_string(static_cast<uint32_t>(opcode)),
          .arguments = ToBytes(ElementOf(node.input()->type()), ElementOf(node.result()->type()), args...),
          .inputs = {node.input()}};
}

/// One entry for each of up to four axes, with `fill` in front.
inline v4::Shape4 ToShape4(const std::vector<int64_t>& per_axis, int32_t fill = 1) {
  v4::Shape4 shape = {fill, fill, fill, fill};
  std::ranges::transform(per_axis, shape.end() - std::ssize(per_axis), Narrow);
  return shape;
}

/// Firmware is built with fast-math, which assumes that there are no infinities.
inline v4::Bounds ToBounds(Range range) { return {std::max(range.min, -FLT_MAX), std::min(range.max, FLT_MAX)}; }

inline constexpr std::string_view kRankLimit = "tensors are real-valued and have at most 4 axes";
inline bool HasKmodelTensors(const Node& node) {
  return IsRealValued(node) && node.input()->type().rank() <= 4 && node.result()->type().rank() <= 4;
}

}  // namespace kiln::k210

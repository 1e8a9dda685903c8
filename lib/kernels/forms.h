// Which forms of the kernels are compiled. The runtime has them all. Generated source has a kForms of its own, so that
// what its model does not use costs neither flash nor compile time.
#pragma once

#include <cstdint>

#include "kernels/conv_params.h"

namespace kiln::kernels {

/// Depthwise windows that have a loop of their own. Any other has the last.
struct DepthwiseShape {
  int size, stride, terms;
};
inline constexpr DepthwiseShape kDepthwiseShapes[] = {{3, 1, 1}, {3, 2, 1}, {5, 1, 1}, {5, 2, 1},
                                                      {3, 1, 2}, {3, 2, 2}, {0, 0, 0}};
inline constexpr int kDepthwiseShapeCount = sizeof(kDepthwiseShapes) / sizeof(DepthwiseShape);

static constexpr int DepthwiseShapeOf(const ConvParams& p) {
  const WindowAxis& x = p.window.x;
  const int terms = p.quantized != 0 ? p.bytes.weight_terms : 1;
  int index = 0;
  for (; index < kDepthwiseShapeCount - 1; ++index) {
    const DepthwiseShape& shape = kDepthwiseShapes[index];
    const bool has_size = x.size == shape.size && p.window.y.size == shape.size;
    if (has_size && x.dilation == 1 && x.stride == shape.stride && terms == shape.terms) break;
  }
  return index;
}

/// Whether a layer's sums take the longer way to memory.
static constexpr bool HasTail(const ConvParams& p) {
  return IsActivation(p.epilogue.activation) || p.epilogue.has_slopes != 0 || p.epilogue.rescales != 0 ||
         (p.epilogue.residual_channels > 0 && (p.quantized != 0 || p.method == ConvMethod::kDepthwise));
}

struct Forms {
  /// A bit for each UnaryOp, each BinaryOp and each of kDepthwiseShapes.
  uint32_t unary_ops, binary_ops, depthwise_shapes;
  /// Whether any layer has a tail, any depthwise one does, and any depthwise one has channels that part-fill a panel.
  bool tails, depthwise_tails, depthwise_remainders;
};

inline constexpr Forms kForms = {UINT32_MAX, UINT32_MAX, UINT32_MAX, true, true, true};

template <class Code>
static constexpr uint32_t Bit(Code code) {
  return uint32_t{1} << static_cast<int>(code);
}

template <UnaryOp kOp>
inline constexpr bool kHasUnary = (kForms.unary_ops & Bit(kOp)) != 0;
template <BinaryOp kOp>
inline constexpr bool kHasBinary = (kForms.binary_ops & Bit(kOp)) != 0;

}  // namespace kiln::kernels

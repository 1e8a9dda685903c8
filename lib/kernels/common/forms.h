// A form is a variant of a kernel, such as an activation or a depthwise window, that can be compiled out. Generated
// source keeps only those that its model uses, which saves flash and compile time.
#pragma once

#include <stdint.h>

#include "kernels/common/conv_params.h"

namespace kiln::kernels {

/// The depthwise windows that have a specialised loop. The last entry stands for the generic loop.
struct DepthwiseShape {
  int size, stride, terms;
};
inline constexpr DepthwiseShape kDepthwiseShapes[] = {{3, 1, 1}, {3, 2, 1}, {5, 1, 1}, {5, 2, 1},
                                                      {3, 1, 2}, {3, 2, 2}, {0, 0, 0}};
inline constexpr int kDepthwiseShapeCount = sizeof(kDepthwiseShapes) / sizeof(DepthwiseShape);

static constexpr int DepthwiseShapeOf(const ConvParams& p) {
  const WindowAxis& x = p.window.x;
  const int terms = IsQuantized(p) ? p.bytes.weight_terms : 1;
  int index = 0;
  for (; index < kDepthwiseShapeCount - 1; ++index) {
    const DepthwiseShape& shape = kDepthwiseShapes[index];
    const bool has_size = x.size == shape.size && p.window.y.size == shape.size;
    if (has_size && x.dilation == 1 && x.stride == shape.stride && terms == shape.terms) break;
  }
  return index;
}

/// Whether there is an activation, PReLU, a rescale, or a residual that the epilogue's fast path cannot add.
static constexpr bool NeedsGeneralEpilogue(const ConvParams& p) {
  return IsActivation(p.epilogue.activation) || p.epilogue.has_slopes || p.epilogue.rescales ||
         (p.epilogue.residual_channels > 0 && (IsQuantized(p) || p.packing == Packing::kDepthwise));
}

struct Forms {
  /// A bit for each UnaryOp, each BinaryOp and each of kDepthwiseShapes.
  uint32_t unary_ops, binary_ops, depthwise_shapes;
  bool general_epilogue, general_depthwise_epilogue;
  /// Whether any depthwise layer has channels that part-fill a panel.
  bool depthwise_remainders;
  KILN_FIELDS(unary_ops, binary_ops, depthwise_shapes, general_epilogue, general_depthwise_epilogue,
              depthwise_remainders)
};
static_assert(SpellingOf(UnaryOp{}).size() <= 32 && SpellingOf(BinaryOp{}).size() <= 32 && kDepthwiseShapeCount <= 32);

template <class Code>
static constexpr uint32_t Bit(Code code) {
  return uint32_t{1} << static_cast<int>(code);
}

}  // namespace kiln::kernels

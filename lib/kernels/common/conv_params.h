// The parameters of the convolution kernels, which also run dense layers and matrix products.
#pragma once

#include <stdint.h>

#include "kernels/common/codes.h"
#include "kernels/common/narrow_weights.h"
#include "kernels/common/window_params.h"

namespace kiln::kernels {

/// How the weights lie in memory (packing.h), which settles the algorithm.
enum class Packing : uint8_t {
  /// For a direct convolution.
  kPanels,
  /// One group, with as many inputs as outputs and one input for each filter.
  kDepthwise,
  /// F(2x2, 3x3) and F(4x4, 3x3): for floats in one group, with a stride and dilation of 1.
  kWinograd2,
  kWinograd4,
  /// For a direct float convolution, in the form of narrow_weights.h.
  kNarrowPanels,
};

/// How sums become stored values.
enum class Requantization : uint8_t {
  /// Maps are float.
  kNone,
  /// Maps are uint8, and sums are scaled in float, as FloatRequantization says.
  kFloat,
};

/// What happens to a sum on its way to memory, in this order.
struct Epilogue {
  Bounds clamp;               // Floats only: a quantised layer has bounds for each channel, in its table.
  UnaryOp activation;         // One for which IsActivation holds, or kClamp for none.
  bool has_slopes;            // Negative values are multiplied by their channel's slope. Not with an activation.
  bool rescales;              // Each channel is multiplied by its scale, and its shift is added.
  int32_t residual_channels;  // A dense map with this many channels is added to the first ones. 0 for none.
  Bounds residual_clamp;
  KILN_FIELDS(clamp, activation, has_slopes, rescales, residual_channels, residual_clamp)
};

/// The arithmetic of a quantised layer. No multiply and add are fused, and `round` takes halves to even, so every
/// instruction set gives the same bytes:
///
///   sum = the exact sum of (input - input_zero) * (weight - weight_zero)
///   y = clamp(float(sum) * multiplier + bias, low, high)
///   y = clamp(activation(y) * scale + shift, -result_zero, 255 - result_zero), if the epilogue rescales
///   result = round(y)
///
/// The output is result + result_zero, or if there is a residual:
///
///   round(residual_clamp(result * result_factor + (residual - residual_zero) * residual_factor)) + output_zero
///
/// So the last of these clamps is in steps of the output, and must keep it within a byte.
struct FloatRequantization {
  int32_t input_zero, weight_zero, result_zero;
  int32_t weight_terms;  // 1 or 2, for a depthwise layer, whose weight_zero is 0. See packing.h.
  int32_t residual_zero, output_zero;
  float result_factor, residual_factor;
  KILN_FIELDS(input_zero, weight_zero, result_zero, weight_terms, residual_zero, output_zero, result_factor,
              residual_factor)
};

struct ConvParams {
  /// The plan chooses these two, and with them the kernel. So files need not store them.
  Packing packing;
  Requantization requantization;

  WindowParams window;
  int32_t groups, group_inputs, group_outputs;
  MapStrides input;
  /// The results are the channels from `first_output` on, in a dense map of `output_channels`: a part of a concat.
  int32_t first_output, output_channels;
  Epilogue epilogue;
  FloatRequantization bytes;
  int32_t winograd_tiles;  // How many are transformed at a time: up to kWinogradTiles. Fewer need less scratch.
  /// Winograd's transformed filters are up to four times the size of the plain ones. If the constants hold the plain
  /// ones, as kPanels or kNarrowPanels, whoever runs the kernel transforms them first.
  bool has_plain_filters;
  NarrowWeights narrow;
  int32_t widened_panels;  // How many narrow ones are floats at a time. Fewer need less scratch.
  KILN_FIELDS(window, groups, group_inputs, group_outputs, input, first_output, output_channels, epilogue, bytes,
              winograd_tiles, has_plain_filters, narrow, widened_panels)
};

static constexpr bool IsQuantized(const ConvParams& p) { return p.requantization != Requantization::kNone; }

/// Those of one image.
struct ConvOperands {
  const void* input;      // Row 0 of the image, with MapStrides::first already added.
  const void* constants;  // As packing.h describes.
  const void* residual;   // The region's first row. May be null.
  void* output;           // The region's first row, with first_output already added.
  void* scratch;          // ScratchBytes(params), aligned for floats.
};

/// The region has output rows, and the channels of each group. Rows start at a multiple of RowGranule(params), and
/// channels at a multiple of kPanelWidth.
using ImageConvolver = void (*)(const ConvParams&, const ConvOperands&, Region);

}  // namespace kiln::kernels

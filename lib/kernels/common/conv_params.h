// The parameters of the convolution kernels, which also run dense layers and matrix products.
#pragma once

#include <stdint.h>

#include "kernels/common/codes.h"
#include "kernels/common/narrow_weights.h"
#include "kernels/common/window_params.h"

namespace kiln::kernels {

/// The packing of the weights (packing.h), which also determines the algorithm.
enum class Packing : uint8_t {
  /// For a direct convolution.
  kPanels,
  /// One group, with as many inputs as outputs and one input for each filter.
  kDepthwise,
  /// Winograd F(2x2, 3x3) and F(4x4, 3x3): for floats in one group, with a stride and dilation of 1.
  kWinograd2,
  kWinograd4,
  /// For a direct float convolution with narrow weights (narrow_weights.h).
  kNarrowPanels,
};

/// How accumulators are taken to the output's scale.
enum class Requantization : uint8_t {
  /// Feature maps are float.
  kNone,
  /// Maps are uint8, and accumulators are scaled in float, as FloatRequantization says.
  kFloat,
};

/// The ops that are fused after the accumulation and bias, in this order.
struct Epilogue {
  Bounds clamp;               // Floats only: a quantised layer has bounds for each channel, in its table.
  UnaryOp activation;         // One for which IsActivation holds, or kClamp for none.
  bool has_slopes;            // PReLU, with a slope for each channel. It excludes `activation`.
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
/// So residual_clamp is in quantised units of the output, and must keep it within a byte.
struct FloatRequantization {
  int32_t input_zero, weight_zero, result_zero;
  int32_t weight_terms;  // 1 or 2, for a depthwise layer, whose weight_zero is 0. See packing.h.
  int32_t residual_zero, output_zero;
  float result_factor, residual_factor;
  KILN_FIELDS(input_zero, weight_zero, result_zero, weight_terms, residual_zero, output_zero, result_factor,
              residual_factor)
};

struct ConvParams {
  /// These two select the kernel, whose name thus implies them, so files do not store them.
  Packing packing;
  Requantization requantization;

  WindowParams window;
  int32_t groups, group_inputs, group_outputs;
  MapStrides input;
  /// The results are the channels from `first_output` on, in a dense map of `output_channels`: a part of a concat.
  int32_t first_output, output_channels;
  Epilogue epilogue;
  FloatRequantization bytes;
  int32_t winograd_tiles;  // Tiles transformed in one batch, up to kWinogradTiles. Fewer need less scratch.
  /// Whether the constants hold untransformed filters, packed as kPanels or kNarrowPanels, which the kernel's caller
  /// must transform first. Winograd's transformed filters are up to four times as large.
  bool has_plain_filters;
  NarrowWeights narrow;
  int32_t widened_panels;  // Narrow panels that are widened to floats at a time. Fewer need less scratch.
  KILN_FIELDS(window, groups, group_inputs, group_outputs, input, first_output, output_channels, epilogue, bytes,
              winograd_tiles, has_plain_filters, narrow, widened_panels)
};

static constexpr bool IsQuantized(const ConvParams& p) { return p.requantization != Requantization::kNone; }

/// The operands for one image of a batch.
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

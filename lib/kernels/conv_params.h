// The arguments of the convolution kernels, which also run dense layers and matrix products. As in params.h, they are
// stored as they lie in memory.
#pragma once

#include <cstdint>

#include "kernels/params.h"

namespace kiln::kernels {

// NOLINTNEXTLINE(performance-enum-size)
enum class ConvMethod : uint32_t {
  kDirect,
  /// One group, with as many inputs as outputs and one input for each filter.
  kDepthwise,
  /// F(2x2, 3x3) and F(4x4, 3x3): for floats in one group, with a stride and dilation of 1.
  kWinograd2,
  kWinograd4,
};

/// Where a map's elements lie in a buffer, so that a slice or a transpose can be read where it is. Only a direct float
/// convolution takes a channel stride other than 1.
struct MapStrides {
  int32_t first, image, row, pixel, channel;
};

/// What happens to a sum on its way to memory, in this order.
struct Epilogue {
  Bounds clamp;               // Floats only: a quantised layer has bounds for each channel, in its table.
  UnaryOp activation;         // One for which IsActivation holds, or kClamp for none.
  int32_t has_slopes;         // Negative values are multiplied by their channel's slope. Not with an activation.
  int32_t rescales;           // Each channel is multiplied by its scale, and its shift is added.
  int32_t residual_channels;  // A dense map with this many channels is added to the first ones. 0 for none.
  Bounds residual_clamp;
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
struct Requantization {
  int32_t input_zero, weight_zero, result_zero;
  int32_t weight_terms;  // 1 or 2, for a depthwise layer, whose weight_zero is 0. See packing.h.
  int32_t residual_zero, output_zero;
  float result_factor, residual_factor;
};

struct ConvParams {
  ConvMethod method;
  int32_t quantized;  // Maps are uint8, and otherwise float.
  WindowParams window;
  int32_t groups, group_inputs, group_outputs;
  MapStrides input;
  /// The results are the channels from `first_output` on, in a dense map of `output_channels`: a part of a concat.
  int32_t first_output, output_channels;
  Epilogue epilogue;
  Requantization bytes;
  int32_t winograd_tiles;  // How many are transformed at a time: up to kWinogradTiles. Fewer need less scratch.
};

/// A kernel works on one image, and on the part of it that a Region names.
struct ConvOperands {
  const void* input;      // Row 0 of the image, with MapStrides::first already added.
  const void* constants;  // As packing.h describes.
  const void* residual;   // The region's first row. May be null.
  void* output;           // The region's first row, with first_output already added.
  void* scratch;          // ScratchBytes(params), aligned for floats.
};

/// Output rows, and the channels of each group. Rows start at a multiple of RowGranule(params), and channels at a
/// multiple of kPanelWidth. An element's value does not depend on the region in which it is computed.
struct Region {
  Interval rows, channels;
};

using ConvKernel = void (*)(const ConvParams&, const ConvOperands&, Region);

/// Weights that are not constants are packed at run time. Weight (output, input, tap) lies at the sum of its indices
/// times these strides. The convolution then runs `repeats` times, with its operands `input_step` and `weights_step`
/// further on.
struct UnpackedConvParams {
  ConvParams conv;
  int32_t output_stride, input_stride, tap_stride;
  int32_t repeats, input_step, weights_step;
};

}  // namespace kiln::kernels

// Weight packing: the layout of a convolution's constants and scratch memory, the same for every instruction set.
//
// Each group's output channels are padded with zeros to a multiple of kPanelWidth. The constants start with a table
// that has a row of 32-bit numbers for each TableRow in use, and a column for each padded channel. The weights follow,
// in panels of kPanelWidth channels. A panel holds, for each step along (kernel row, kernel column, input channel):
//
//   floats      each channel's weight
//   quantised   for each four steps, each channel's four int8. Each kernel row is padded with the zero point to a
//               multiple of four steps
//   Winograd    as for floats, where the kernel is the transformed one of 4x4 or 6x6
//   narrow      see narrow_weights.h
//
// A quantised depthwise panel holds, for each three kernel rows, each kernel column and each of `weight_terms`, each
// channel's three int8 and a zero. The terms add up to the weight less its zero point, which may not fit one int8.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/conv_params.h"

namespace kiln::kernels {

/// The most tiles that Winograd transforms at a time.
inline constexpr int kWinogradTiles = 16;
/// F(4x4, 3x3) evaluates at 0, infinity and plus and minus these. Their powers stay nearer 1 than those of 1 and 2.
inline constexpr float kWinogradPoints[] = {0.625F, 1.5F};

/// A float layer has the first row and a quantised one all five. kWeightSum is the int32 sum of weight - weight_zero.
enum TableRow : uint8_t { kBias, kMultiplier, kLow, kHigh, kWeightSum, kQuantizedRows };
/// These rows come next, if the epilogue has slopes or rescales.
enum EpilogueRow : uint8_t { kSlope, kScale, kShift, kEpilogueRows };

static constexpr int RowGranule(const ConvParams& p) {
  return p.packing == Packing::kWinograd4 ? 4 : p.packing == Packing::kWinograd2 ? 2 : 1;
}
static constexpr bool IsWinograd(const ConvParams& p) { return RowGranule(p) > 1; }

static constexpr int64_t TableColumns(const ConvParams& p) { return p.groups * PadTo(p.group_outputs, kPanelWidth); }
static constexpr int FirstEpilogueRow(const ConvParams& p) { return IsQuantized(p) ? kQuantizedRows : 1; }
static constexpr int64_t TableSize(const ConvParams& p) {
  const bool has_epilogue_rows = p.epilogue.has_slopes || p.epilogue.rescales;
  return TableColumns(p) * (FirstEpilogueRow(p) + (has_epilogue_rows ? kEpilogueRows : 0));
}

/// The depth of a panel: how many weights it holds for each channel, padding included.
static constexpr int64_t PanelSteps(const ConvParams& p) {
  const int64_t height = IsWinograd(p) ? RowGranule(p) + 2 : p.window.y.size;
  const int64_t width = IsWinograd(p) ? height : p.window.x.size;
  if (p.packing != Packing::kDepthwise) return height * PadTo(width * p.group_inputs, IsQuantized(p) ? 4 : 1);
  return IsQuantized(p) ? PadTo(height, 3) / 3 * width * p.bytes.weight_terms * 4 : height * width;
}
static constexpr int64_t PanelBytes(const ConvParams& p) {
  if (p.packing == Packing::kNarrowPanels) return PanelBytes(p.narrow, PanelSteps(p));
  return kPanelWidth * PanelSteps(p) * (IsQuantized(p) ? 1 : 4);
}
static constexpr int64_t ConstantBytes(const ConvParams& p) {
  return TableSize(p) * 4 + TableColumns(p) / kPanelWidth * PanelBytes(p);
}

/// The parameters of the constants as a file holds them: for untransformed Winograd filters, a direct layer's.
static constexpr ConvParams AsStored(ConvParams p) {
  if (!p.has_plain_filters) return p;
  p.packing = p.narrow.format == WeightFormat::kFloat32 ? Packing::kPanels : Packing::kNarrowPanels;
  p.has_plain_filters = false;
  p.winograd_tiles = 0;
  return p;
}

/// Whether a quantised convolution may need im2col: copying windows to scratch, to pad them or make them contiguous.
static constexpr bool GathersWindows(const ConvParams& p) {
  const auto is_inside = [](const WindowAxis& axis) {
    return axis.size == 1 && axis.pad_before == 0 && int64_t{axis.output - 1} * axis.stride < axis.input;
  };
  return IsQuantized(p) && p.packing == Packing::kPanels &&
         !(is_inside(p.window.y) && is_inside(p.window.x) && p.group_inputs % 4 == 0);
}
static constexpr int GatheredPixels(const ConvParams& p) {
  return PanelSteps(p) <= 96 ? kBatchPixels : PanelSteps(p) <= 384 ? 16 : 8;
}

/// The floats of one transformed tile. An extra cache line keeps tiles from conflicting in the same cache sets.
static constexpr int64_t WinogradTileSize(const ConvParams& p, int channels) {
  return int64_t{RowGranule(p) + 2} * (RowGranule(p) + 2) * PadTo(channels, kPanelWidth) + kPanelWidth;
}

static constexpr int64_t ScratchBytes(const ConvParams& p) {
  if (GathersWindows(p)) return GatheredPixels(p) * PanelSteps(p);
  if (p.packing == Packing::kNarrowPanels) return p.widened_panels * PanelSteps(p) * kPanelWidth * 4;
  if (!IsWinograd(p)) return 0;
  return p.winograd_tiles * (WinogradTileSize(p, p.group_inputs) + WinogradTileSize(p, p.group_outputs)) * 4;
}

/// Writes float weights as panels. Weight (output, input, tap) lies at the sum of its indices times the strides.
static inline void PackPanels(const ConvParams& p, const float* weights, ptrdiff_t output_stride,
                              ptrdiff_t input_stride, ptrdiff_t tap_stride, float* panels) {
  const ptrdiff_t inputs = p.packing == Packing::kDepthwise ? 1 : p.group_inputs;
  const ptrdiff_t taps = PanelSteps(p) / inputs;
  for (ptrdiff_t group = 0; group < p.groups; ++group) {
    for (int begin = 0; begin < p.group_outputs; begin += kPanelWidth) {
      const float* filters = weights + (group * p.group_outputs + begin) * output_stride;
      const int width = p.group_outputs - begin;
      for (ptrdiff_t tap = 0; tap < taps; ++tap) {
        for (ptrdiff_t input = 0; input < inputs; ++input) {
          const float* row = filters + input * input_stride + tap * tap_stride;
          for (ptrdiff_t o = 0; o < kPanelWidth; ++o) *panels++ = o < width ? row[o * output_stride] : 0;
        }
      }
    }
  }
}

/// Writes one number for each output channel as a row of the table. Null stands for zeros.
template <class T>
static void PackRow(const ConvParams& p, const T* values, T* row) {
  for (ptrdiff_t group = 0; group < p.groups; ++group) {
    for (ptrdiff_t o = 0; o < PadTo(p.group_outputs, kPanelWidth); ++o) {
      *row++ = values != nullptr && o < p.group_outputs ? values[group * p.group_outputs + o] : T{};
    }
  }
}

}  // namespace kiln::kernels

// What the convolution kernels share: their checks, operands, cost model and split among threads.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/common/forms.h"
#include "kernels/common/packing.h"

namespace kiln::kernels {

inline bool SuitsItsPacking(const ConvParams& p) {
  const auto is_plain = [](const WindowAxis& axis) { return axis.size == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (p.has_plain_filters && !IsWinograd(p)) return false;
  if (AsStored(p).packing == Packing::kNarrowPanels && !IsSoundFor(p.narrow, PanelSteps(AsStored(p)))) return false;
  if (p.packing == Packing::kNarrowPanels) return Within(1, (p.group_outputs - 1) / kPanelWidth + 1, p.widened_panels);
  if (p.packing == Packing::kPanels) return !IsQuantized(p) || p.input.channel == 1;
  if (p.groups != 1 || p.input.channel != 1) return false;
  if (p.packing == Packing::kDepthwise)
    return p.group_inputs == p.group_outputs && (!IsQuantized(p) || Within(1, 2, p.bytes.weight_terms));
  return is_plain(p.window.y) && is_plain(p.window.x) && Within(1, kWinogradTiles, p.winograd_tiles);
}

/// If this holds, the sizes in packing.h cannot overflow.
inline bool IsSoundConv(const ConvParams& p) {
  const double depth =
      1.0 * p.window.y.size * p.window.x.size * (p.packing == Packing::kDepthwise ? 1 : p.group_inputs);
  const double outputs = 1.0 * p.groups * p.group_outputs;
  const FloatRequantization& q = p.bytes;
  return p.window.IsSound() && AtLeast(1, p.groups, p.group_inputs, p.group_outputs) && p.input.IsSound() &&
         depth * outputs <= INT32_MAX && SuitsItsPacking(p) && (!IsQuantized(p) || depth <= kMaxQuantizedDepth) &&
         Within(0, UINT8_MAX, q.input_zero, q.result_zero, q.residual_zero, q.output_zero) &&
         Within(INT8_MIN, INT8_MAX, q.weight_zero) && AtLeast(0, p.first_output, p.epilogue.residual_channels) &&
         p.first_output + outputs <= p.output_channels;
}

/// Reading the weights costs about as much as two more pixels, or for Winograd two more tiles in each batch. Widening
/// narrow weights doubles that.
inline double CyclesOf(const ConvParams& p) {
  const int tile = RowGranule(p);
  const int64_t rows = PadTo(p.window.y.output, tile) / tile, columns = PadTo(p.window.x.output, tile) / tile;
  const double tiles = 1.0 * rows * columns * p.window.batch;
  const double batches = IsWinograd(p) ? ceil(tiles / p.winograd_tiles) : p.packing == Packing::kNarrowPanels ? 2 : 1;
  const double per_panel = static_cast<double>(PanelSteps(p)) * (IsQuantized(p) ? 0.3 : 1) + 4.0 * tile * tile;
  return (tiles + 2 * batches) * static_cast<double>(TableColumns(p)) / kPanelWidth * per_panel;
}

struct ConvKernel : ConvParams {
  constexpr ConvKernel(Packing its_packing, Requantization its_requantization) : ConvParams{} {
    packing = its_packing;
    requantization = its_requantization;
  }

  template <class List>
  void Operands(List& list) const {
    const int element = IsQuantized(*this) ? kByteSize : kFloatSize;
    list.Window("input", element, input.Extent(window, 1.0 * groups * group_inputs));
    list.Table("constants", kFloatSize, ConstantBytes(AsStored(*this)) / kFloatSize);
    epilogue.residual_channels > 0 ? list.Input("residual", element, window.OutputPixels(), epilogue.residual_channels)
                                   : list.Absent("residual");
    list.Output("output", element, window.OutputPixels(), output_channels);
    list.Scratch(ScratchBytes(*this));
  }

  bool IsSound() const { return IsSoundConv(*this); }
  WindowParams& Rows() { return window; }
  int Granule() const { return RowGranule(*this); }
  double Cycles() const { return CyclesOf(*this); }

  /// Splitting by rows lets a thread read what it wrote in the last step. Feature maps with too few rows to share
  /// evenly are split by channels.
  Region Share(Part part) const {
    const int granule = Granule();
    const int64_t height = PadTo(window.y.output, granule);
    const auto waste = [&](int64_t items) { return 1.0 * PadTo(items, part.count) / items; };
    const bool by_rows =
        part.count == 1 ||
        waste(window.batch * height / granule) <= 1.15 * waste(PadTo(group_outputs, kPanelWidth) / kPanelWidth) ||
        (IsWinograd(*this) && height / granule >= part.count);
    constexpr Part kWhole = {0, 1};
    return {(by_rows ? part : kWhole).Of(window.batch * height, granule),
            (by_rows ? kWhole : part).Of(group_outputs, kPanelWidth)};
  }

  void NeedForms(Forms& forms) const {
    forms.unary_ops |= Bit(epilogue.activation);
    forms.general_epilogue |= NeedsGeneralEpilogue(*this);
    if (packing != Packing::kDepthwise) return;
    forms.depthwise_shapes |= Bit(DepthwiseShapeOf(*this));
    forms.general_depthwise_epilogue |= NeedsGeneralEpilogue(*this);
    forms.depthwise_remainders |= group_outputs % kPanelWidth != 0;
  }
};

/// The region's rows are those of all images together, each padded to a multiple of the granule.
[[gnu::noinline, maybe_unused]] static void ConvolveImages(ImageConvolver convolve, const ConvParams& p,
                                                           const ConvOperands& whole, Region region) {
  const ptrdiff_t element = IsQuantized(p) ? kByteSize : kFloatSize;
  const auto height = static_cast<int>(PadTo(p.window.y.output, RowGranule(p)));
  ForEachImage(region.rows, height, [&](ptrdiff_t image, Interval rows) {
    const ptrdiff_t pixel = (image * p.window.y.output + rows.begin) * p.window.x.output;
    convolve(
        p,
        {static_cast<const uint8_t*>(whole.input) + (p.input.first + image * p.input.image) * element, whole.constants,
         static_cast<const uint8_t*>(whole.residual) + pixel * p.epilogue.residual_channels * element,
         static_cast<uint8_t*>(whole.output) + (pixel * p.output_channels + p.first_output) * element, whole.scratch},
        {{rows.begin, Least<int>(rows.end, p.window.y.output)}, region.channels});
  });
}

}  // namespace kiln::kernels

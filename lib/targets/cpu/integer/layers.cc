// Fixed-point converters for convolutions and dense layers.
#include "targets/cpu/layers.h"

#include "kernels/definitions/fixed_point_conv.h"
#include "kernels/definitions/fixed_point_depthwise_conv.h"
#include "targets/cpu/integer/filters.h"
#include "targets/cpu/integer/integer.h"
#include "targets/cpu/integer/multipliers.h"

namespace kiln::cpu {
namespace {

// Scratch budgets. Larger ones would spread the inner loops' set-up over more pixels, but gain little for their RAM.
constexpr int64_t kPanelBytes = 2560, kPatchBytes = 3072;

// The pixels of an im2col panel. A layer so deep that even the smallest panel is large takes its pixels one by one.
int32_t PanelPixels(const kernels::FixedPointConv& conv) {
  constexpr int64_t kLargestPanel = 16 << 10, kMostPixels = 32;
  const kernels::Tile& tile = TraitsOf(conv.core).tile;
  const int64_t pixels = int64_t{conv.window.y.output} * conv.window.x.output;
  const int64_t tile_bytes = tile.PaddedDepth(conv.Depth()) * tile.panel_bytes * tile.pixels;
  if (pixels == 1 || tile_bytes > kLargestPanel) return 1;
  return Narrow(tile.pixels *
                std::clamp<int64_t>(kPanelBytes / tile_bytes, 1, CeilDiv(std::min(pixels, kMostPixels), tile.pixels)));
}

int32_t PatchRows(kernels::FixedPointDepthwiseConv conv) {
  conv.patch_rows = 1;
  while (conv.patch_rows <= conv.window.y.output && conv.ScratchBytes() <= kPatchBytes) ++conv.patch_rows;
  return std::max(conv.patch_rows - 1, 1);
}

StatusOr<Layer> FixedPointLayerOf(const Node& node, const ConvNhwc& conv, kernels::CoreKind core) {
  const Tensor& weights = *node.input(1)->constant();
  const TensorType &from = node.input()->type(), &to = node.result()->type();
  Filters filters(weights, *node.input(2)->constant(), from, ScaleOf(to));
  const Shape result = conv.ResultShape(weights.shape());
  const kernels::StoredRange range = RangeOf(to, conv.layer.clamp);
  const kernels::FixedPointLayer common{.core = core,
                                        .window = ToWindowParams(conv.layer.window, conv.input.shape, result),
                                        .input = ToMapStrides(conv.input),
                                        .first_output = Narrow(conv.slot.first),
                                        .output_channels = Narrow(std::max(conv.slot.size, result[3])),
                                        .input_zero = filters.input_zero,
                                        .range = range,
                                        .sum_range = filters.AnalyzeSums(range)};
  const auto layer_of = [&](const kernels::Kernel& kernel, const StatusOr<Tensor>& constants) -> StatusOr<Layer> {
    KILN_RETURN_IF_ERROR(constants.status());
    Layer layer = LayerOf(kernel, {node.input(), *constants});
    conv.slot.AddTo(layer, node);
    return layer;
  };
  const int64_t groups = conv.layer.groups;
  kernels::FixedPointDepthwiseConv depthwise{common, Narrow(result[3]), 1, Narrow(result[3] / groups)};
  if (groups > 1 && weights.shape()[1] == 1 && depthwise.IsSound()) {
    depthwise.patch_rows = PatchRows(depthwise);
    return layer_of(depthwise, filters.PackDepthwise());
  }
  kernels::FixedPointConv kernel{common, Narrow(groups), Narrow(weights.shape()[1]), Narrow(result[3] / groups),
                                 filters.weight_zero};
  kernel.panel_pixels = PanelPixels(kernel);
  return layer_of(kernel, filters.PackTiles(kernel.tile(), groups));
}

}  // namespace

Converters LayerConverters(kernels::CoreKind core) {
  return {WithIntegerForm<ConvNhwc>([core](NodeRef<ConvNhwc> conv) { return FixedPointLayerOf(conv, *conv, core); }),
          WithIntegerForm<DenseLayer>([core](NodeRef<DenseLayer> dense) {
            const Shape& input = dense.input()->shape();
            return FixedPointLayerOf(dense, AsConv(input[0], input[1], dense->layer.clamp), core);
          })};
}

}  // namespace kiln::cpu

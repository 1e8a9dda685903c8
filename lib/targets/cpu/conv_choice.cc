#include "targets/cpu/conv_choice.h"

#include <cmath>

#include "kernels/common/packing.h"
#include "targets/cpu/narrow_weights.h"

namespace kiln::cpu {
namespace {

using kernels::kPanelWidth;
using kernels::Packing;

// The estimated cycles of a 3x3 layer. A multiply-add of kPanelWidth floats takes about one.
double Cost(Packing packing, const Shape& result, int64_t inputs) {
  const double panels = CeilDiv(result[3], kPanelWidth / 2) / 2.0;
  const int64_t tile = kernels::RowGranule({.packing = packing});
  const int64_t tiles = CeilDiv(result[1], tile) * CeilDiv(result[2], tile);
  const int64_t positions = tile == 1 ? 9 : (tile + 2) * (tile + 2);
  // One step of a panel arrives from the last-level cache in about 4 cycles. From main memory it takes 16, which
  // overlap the arithmetic.
  constexpr double kCachedBytes = 4 << 20;
  const double rows = 1.0 * positions * inputs * panels;
  const bool is_cached = rows * kPanelWidth * kernels::kFloatSize <= kCachedBytes;
  const double products = rows * (std::max<int64_t>(RoundUp(tiles, 4), is_cached ? 0 : 16) + 4);
  if (packing == Packing::kPanels) return products;
  const int64_t vectors = CeilDiv(inputs, kPanelWidth) + CeilDiv(result[3], kPanelWidth);
  return products + 6.0 * positions * tiles * vectors;
}

}  // namespace

Packing ChoosePacking(const ConvNhwc& conv, const TensorType& weights) {
  const auto& [y, x] = conv.layer.window;
  if (conv.layer.IsDepthwise(weights.shape)) return Packing::kDepthwise;
  const auto is_plain = [](const WindowAxis& axis) { return axis.size == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (weights.quantization || conv.layer.groups != 1 || !is_plain(y) || !is_plain(x)) return Packing::kPanels;
  return std::ranges::min({Packing::kPanels, Packing::kWinograd2, Packing::kWinograd4}, {}, [&](Packing packing) {
    return Cost(packing, conv.ResultShape(weights.shape), weights.shape[1]);
  });
}

kernels::Requantization ChooseRequantization(const TensorType& weights) {
  return weights.quantization ? kernels::Requantization::kFloat : kernels::Requantization::kNone;
}

bool SuitsWinograd(const Tensor& weights) {
  const Tensor made = weights.Made();
  const std::span<const float> values = made.values<float>();
  return weights.type().byte_size() < kMaxTensorBytes / 8 &&  // So that the transformed ones fit a tensor too.
         std::ranges::all_of(
             values, [](float weight) { return std::isfinite(weight); }) &&
         std::ranges::any_of(values, [](float weight) { return weight != std::trunc(weight); });
}

void KeepNarrow(const Tensor& weights, kernels::ConvParams& params) {
  constexpr int64_t kCacheBytes = 128 << 10;
  if (params.packing == Packing::kDepthwise) return;
  params.narrow = NarrowFormOf(weights);
  if (params.narrow.format == kernels::WeightFormat::kFloat32 || IsWinograd(params)) return;
  // The widest register tiles span four panels for a single pixel, and otherwise three.
  const int64_t together = params.window.OutputPixels() == 1 ? 4 : 3;
  const int64_t panels = together * std::max<int64_t>(kCacheBytes / (together * PanelBytes(params)), 1);
  params.widened_panels = Narrow(std::min(panels, CeilDiv(params.group_outputs, kPanelWidth)));
  params.packing = Packing::kNarrowPanels;
}

void UseLeastScratch(Schedule& schedule) {
  for (auto& [layer, results, info] : schedule.layers) {
    const std::span<const kernels::Kernel> list = KernelsOf(layer);
    if (list.size() != 1 || list[0].conv() == nullptr) continue;
    kernels::ConvParams params = AsStored(*list[0].conv());
    if (params.packing == Packing::kNarrowPanels) params.widened_panels = 1;
    if (const auto direct = kernels::Kernel::ForConv(params)) SetKernels(layer, {*direct});
  }
}

}  // namespace kiln::cpu
